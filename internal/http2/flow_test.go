package http2_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

const mib = 1 << 20

func windows(connection, stream int) *http.Transport {
	return &http.Transport{HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: connection, MaxReceiveBufferPerStream: stream}}
}

func TestAnUploadFollowsWindowsThatChangeInMidFlight(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		done, call := s.exchange(c, post(t, strings.Repeat("x", 200_000)))
		for _, step := range []struct {
			what string
			do   func()
			sent int
		}{
			{"the first window", func() {}, 1000},
			{"a smaller setting makes it negative", func() { s.settings(streamWindow(100)); call.grant(900) }, 1000},
			{"above 0 again", func() { call.grant(1) }, 1001},
			{"a larger setting", func() { s.settings(streamWindow(200)) }, 1101},
			{"the connection's window", func() { call.grant(mib) }, 65535},
			{"all", func() { s.grant(mib) }, 200_000},
		} {
			step.do()
			Equal(t, step.what, len(call.seen().body), step.sent)
		}
		call.ok("")
		(<-done).want(t, 200, "")
	}, streamWindow(1000))
}

func TestAnUploadWithNothingToSendTakesNoWindow(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		body, sink := piped(t)
		s.exchange(c, request(t.Context(), "PUT", body))
		_, call := s.exchange(c, post(t, strings.Repeat("x", 65535)))
		Equal(t, "the other has ended", call.seen().ended, true)
		_ = sink.Close()
	})
}

func TestAnAcknowledgementDoesNotOvertakeData(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.grant(mib)
		s.stall(true)
		_, call := s.exchange(c, post(t, strings.Repeat("x", mib)))
		synctest.Wait()
		s.settings(streamWindow(1), http2.Setting{ID: http2.SettingMaxFrameSize, Val: 16 << 10})
		s.stall(false)
		Equal(t, "the queued DATA came first", len(call.seen().body) > 1, true)
		Equal(t, "settings without an acknowledgement", len(s.seen().unacked), 0)
	}, streamWindow(mib), http2.Setting{ID: http2.SettingMaxFrameSize, Val: mib})
}

func TestAnUnreadStreamIsBoundedAndBlocksNoOther(t *testing.T) {
	text := strings.Repeat("x", 10*mib)
	for bound, base := range map[int]*http.Transport{4 * mib: nil, 1000: windows(0, 1000), mib / 2: windows(mib, 0), 90_000: windows(100_000, 90_000)} {
		bubble(t, base, func(t *testing.T, c *client, s *server) {
			unread, stuck := s.openBody(c, get(t))
			go stuck.data(end, text)
			Equal(t, "bytes in memory", stuck.seen().sent, bound)
			other, call := s.openBody(c, get(t))
			go call.data(end, text[:mib])
			other.want(t, 200, text[:mib])
			_ = unread.Body.Close()
		})
	}
}

// With the least window, a few bytes that are not given back stop the connection. The server catches any that come twice.
func TestEveryDiscardedByteIsGivenBackOnce(t *testing.T) {
	chunk := strings.Repeat("x", 10_000)
	for name, discard := range map[string]func(result, call){
		"padding": func(got result, c call) {
			for range 30 {
				c.frame(more, "", make([]byte, 255))
			}
			c.data(end, "")
			_, _ = got.read()
		},
		"closed twice, and read again": func(got result, c call) {
			c.data(more, chunk)
			synctest.Wait()
			_, _ = got.Body.Read(make([]byte, 10))
			_ = got.Body.Close()
			_, _ = got.read()
		},
		"in flight at the close":  func(got result, c call) { _ = got.Body.Close(); c.frame(more, chunk, make([]byte, 9)) },
		"reset, and never read":   func(_ result, c call) { c.data(more, chunk); c.rst(http2.ErrCodeInternal) },
		"reset, and then read":    func(got result, c call) { c.data(more, chunk); c.rst(http2.ErrCodeInternal); _, _ = got.read() },
		"complete and never read": func(_ result, c call) { c.data(end, chunk) },
		"beyond the length":       func(got result, c call) { c.data(more, chunk+chunk); _, _ = got.read() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, windows(65535, 0), func(t *testing.T, c *client, s *server) {
				for range 50 {
					var length []string
					if name == "beyond the length" {
						length = []string{"content-length", "5000"}
					}
					discard(s.openBody(c, get(t), length...))
					if credit := s.seen().credit; credit < 65535*3/4 {
						t.Fatalf("the window has shrunk to %d", credit)
					}
				}
			})
		})
	}
}

func TestPaddingDoesNotStarveABodyThatJustFitsItsWindow(t *testing.T) {
	bubble(t, windows(0, 1000), func(t *testing.T, c *client, s *server) {
		got, call := s.openBody(c, get(t), "content-length", "900")
		go func() {
			for i := range 9 {
				s.await(func() bool { return call.credit >= 356 })
				call.frame(i == 8, strings.Repeat("x", 100), make([]byte, 255))
			}
		}()
		got.want(t, 200, strings.Repeat("x", 900))
	})
}

func TestASlowReaderSendsFewWindowUpdates(t *testing.T) {
	bubble(t, windows(0, 100_000), func(t *testing.T, c *client, s *server) {
		got, call := s.openBody(c, get(t))
		go call.data(end, strings.Repeat("x", 300_000))
		for err := error(nil); err == nil; _, err = got.Body.Read(make([]byte, 100)) {
			synctest.Wait()
		}
		if updates := s.seen().windowUpdates; updates > 30 {
			t.Errorf("%d updates for 3,000 reads", updates)
		}
	})
}

func TestAServerThatOverrunsAStreamsWindowLosesThatStream(t *testing.T) {
	bubble(t, windows(0, 1000), func(t *testing.T, c *client, s *server) {
		got, call := s.openBody(c, get(t))
		call.frame(more, strings.Repeat("x", 1001), nil)
		_, err := got.read()
		WantError(t, err, "FLOW_CONTROL_ERROR")
		s.stillServes(c)
	})
}

// distant delays what the client writes, which puts that much on every round trip.
type distant struct {
	net.Conn
	inFlight chan func()
}

func (d distant) Write(p []byte) (int, error) {
	data, due := bytes.Clone(p), time.Now().Add(50*time.Millisecond)
	d.inFlight <- func() {
		time.Sleep(time.Until(due))
		_, _ = d.Conn.Write(data)
	}
	return len(p), nil
}

func connectFar(t *testing.T, e *engine.Engine, base *http.Transport) (*client, *server) {
	near, far := net.Pipe()
	s, link := serve(t, far), distant{near, make(chan func(), 1000)}
	go func() {
		for deliver := range link.inFlight {
			deliver()
		}
	}()
	t.Cleanup(func() {
		time.Sleep(time.Second)
		close(link.inFlight)
	})
	c := open(t, e, base, link)
	s.settings()
	return c, s
}

// windowAfter reads n bytes of an endless body with a pause after each MiB, and returns how far the server then gets ahead.
func windowAfter(t *testing.T, c *client, s *server, n int, pause time.Duration) (int, io.Closer) {
	got, call := s.openBody(c, get(t))
	go func() {
		piece := strings.Repeat("x", mib)
		for alive := true; alive; {
			call.data(more, piece)
			alive = s.await(func() bool { alive = call.reset == ""; return true }) && alive
		}
	}()
	for range n / mib {
		if _, err := io.CopyN(io.Discard, got.Body, mib); err != nil {
			t.Fatal(err)
		}
		time.Sleep(pause)
	}
	time.Sleep(time.Second)
	return call.seen().sent - n, got.Body
}

func TestAWindowGrowsOnlyWhileItHoldsTheCallerBack(t *testing.T) {
	for name, test := range map[string]struct {
		base        *http.Transport
		pause       time.Duration
		least, most int
	}{
		"a fast caller":  {new(http.Transport), 0, 28 * mib, 32 * mib},
		"a slow caller":  {new(http.Transport), 200 * time.Millisecond, 3 * mib, 4 * mib},
		"a window given": {windows(0, 2*mib), 0, mib, 2 * mib},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, s := connectFar(t, engine.NewEngine(test.base), test.base)
				if ahead, _ := windowAfter(t, c, s, 24*mib, test.pause); ahead < test.least || ahead > test.most {
					t.Errorf("the server is %d bytes ahead, want %d to %d", ahead, test.least, test.most)
				}
				Equal(t, "pings", s.seen().pings, 0)
			})
		})
	}
}

func TestThePoolsConnectionsShareOneBudgetForGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := new(http.Transport)
		e := engine.NewEngine(base)
		download := func() (int, io.Closer) {
			c, s := connectFar(t, e, base)
			return windowAfter(t, c, s, 16*mib, 0)
		}
		var bodies []io.Closer
		for ahead := 32 * mib; ahead > 4*mib; {
			var body io.Closer
			ahead, body = download()
			bodies = append(bodies, body)
			if len(bodies) > 6 {
				t.Fatal("windows grow without a bound")
			}
		}
		_ = bodies[0].Close()
		ahead, _ := download()
		Equal(t, "a closed body's share serves the next", ahead > 16*mib, true)
		for _, body := range bodies {
			_ = body.Close()
		}
	})
}
