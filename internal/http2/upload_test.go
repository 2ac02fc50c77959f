package http2_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// streamed checks at the end of the test that the body was closed once.
func streamed(t *testing.T, r io.Reader) *Body {
	body := &Body{Reader: r}
	t.Cleanup(func() {
		synctest.Wait()
		Equal(t, "closes of the request's body", body.Closes.Load(), 1)
	})
	return body
}

func piped(t *testing.T) (*Body, *io.PipeWriter) {
	r, w := io.Pipe()
	return streamed(t, r), w
}

func TestAnUploadOfTheWrongLengthIsResetBeforeItsLastByte(t *testing.T) {
	for _, text := range []string{"", "1234", "123456"} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			req := request(t.Context(), "PUT", streamed(t, iotest.OneByteReader(strings.NewReader(text))))
			req.ContentLength = 5
			done, call := s.exchange(c, req)
			(<-done).wantFailure(t, conn.Final, "ContentLength=5 with Body length")
			seen := call.seen()
			Equal(t, "reset", seen.reset, "CANCEL")
			Equal(t, "ended, complete", []bool{seen.ended, len(seen.body) == 5}, []bool{false, false})
			s.stillServes(c)
		})
	}
}

func TestAnErrorFromTheBodyFailsItsRequest(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		broken := errors.New("disk on fire")
		done, call := s.exchange(c, request(t.Context(), "PUT", streamed(t, iotest.ErrReader(broken))))
		WantIs(t, (<-done).Err, broken)
		Equal(t, "reset", call.seen().reset, "CANCEL")
		c.wantReasons(conn.Failed)
	})
}

func TestARequestsTrailer(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		body, sink := piped(t)
		req := request(t.Context(), "POST", body)
		req.Trailer = http.Header{"Sum": nil}
		_, call := s.exchange(c, req)
		_, _ = io.WriteString(sink, "data")
		req.Trailer.Set("Sum", "7")
		_ = sink.Close()
		Equal(t, "announced", call.field("trailer"), "Sum")
		Equal(t, "filled in by the body", lines(call.seen().trailer), []string{"sum: 7"})

		req = get(t)
		req.Trailer = http.Header{"Sum": {"0"}}
		_, call = s.exchange(c, req)
		Equal(t, "without a body", lines(call.seen().trailer), []string{"sum: 0"})

		req = post(t, "data")
		req.Trailer = http.Header{"Sum": nil}
		_, call = s.exchange(c, req)
		Equal(t, "ended, although it stayed empty", call.seen().ended, true)

		req = post(t, "data")
		req.Trailer = http.Header{"Sum": {strings.Repeat("x", 1000)}}
		c.do(req).wantFailure(t, conn.Final, "larger than peer's advertised limit")
	}, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000})
}

func TestABodyThatExpects100Continue(t *testing.T) {
	for name, test := range map[string]struct {
		answer func(call)
		want   string
	}{
		"goes on a 100":           {func(c call) { c.headers(more, ":status", "100") }, "data"},
		"stays on a 103":          {func(c call) { c.headers(more, ":status", "103") }, ""},
		"goes after the wait":     {func(call) { time.Sleep(time.Second) }, "data"},
		"goes on a 2xx":           {func(c call) { c.headers(end, ":status", "202") }, "data"},
		"stays on an error, ever": {func(c call) { c.headers(more, ":status", "401"); time.Sleep(2 * time.Second) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, &http.Transport{ExpectContinueTimeout: time.Second}, func(t *testing.T, c *client, s *server) {
				done, call := s.exchange(c, request(t.Context(), "PUT", streamed(t, strings.NewReader("data")), "Expect", "100-continue"))
				Equal(t, "sent at first", string(call.seen().body), "")
				test.answer(call)
				Equal(t, "sent", string(call.seen().body), test.want)
				c.Close()
				_, _ = (<-done).read()
			})
		})
	}
}

func TestAQuietDuplexStreamLivesOn(t *testing.T) {
	for _, method := range []string{"POST", "CONNECT"} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			body, sink := piped(t)
			got, call := s.openBody(c, request(t.Context(), method, body))
			for _, want := range []string{"a", "aa"} {
				time.Sleep(time.Hour)
				_, _ = io.WriteString(sink, "a")
				Equal(t, "sent", string(call.seen().body), want)
				call.data(more, "b")
				n, _ := got.Body.Read(make([]byte, 8))
				Equal(t, "received", n, 1)
			}
			_ = sink.Close()
			time.Sleep(time.Hour)
			call.data(end, "bye")
			got.want(t, 200, "bye")
			c.wantReasons(conn.Finished)
		})
	}
}

func TestAnUploadGoesOnAfterAnEarly2xx(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		done, call := s.exchange(c, request(t.Context(), "PUT", streamed(t, strings.NewReader("0123456789"))))
		call.headers(end, ":status", "202")
		(<-done).want(t, 202, "")
		for range 9 {
			time.Sleep(2 * time.Second)
			call.grant(1)
		}
		synctest.Wait()
		s.stall(true)
		call.grant(1)
		Equal(t, "sent", string(call.seen().body), "0123456789")
		c.wantReasons() // The pool might close the socket on bytes that the server has yet to read.
		s.stall(false)
		Equal(t, "reset", call.seen().reset, "")
		c.wantReasons(conn.Finished)
	}, streamWindow(0))
}

// slowLink passes 25 kB a second.
type slowLink struct{ net.Conn }

func (l slowLink) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * 40 * time.Microsecond)
	return l.Conn.Write(p)
}

func TestAnUploadOverASlowLinkIsNotTakenForStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s, base := serve(t, far), &http.Transport{HTTP2: &http.HTTP2Config{SendPingTimeout: time.Hour}}
		c := open(t, engine.NewEngine(base), base, slowLink{near})
		s.settings(streamWindow(10 * mib))
		s.grant(10 * mib)
		done, call := s.exchange(c, post(t, strings.Repeat("x", mib)))
		call.headers(end, ":status", "202")
		(<-done).want(t, 202, "")
		time.Sleep(time.Minute)
		Equal(t, "bytes that arrived", len(call.seen().body), mib)
		c.wantReasons(conn.Finished)
	})
}

func TestAnUploadThatIsAllQueuedHoldsItsRoomUntilItHasArrived(t *testing.T) {
	for name, accept := range map[string]func(call){
		"a response that has ended": func(c call) { c.headers(end, ":status", "202") },
		"one that is only complete": func(c call) { c.headers(more, ":status", "202", "content-length", "0") },
	} {
		for reason, pause := range map[conn.Reason]time.Duration{conn.Finished: time.Second, conn.Abandoned: 4 * time.Second} {
			t.Run(name, func(t *testing.T) {
				bubble(t, nil, func(t *testing.T, c *client, s *server) {
					const size = 100_000
					s.grant(mib)
					body, sink := piped(t)
					done, call := s.exchange(c, request(t.Context(), "PUT", body))
					s.clog()
					_, _ = io.WriteString(sink, strings.Repeat("x", size))
					_ = sink.Close()
					synctest.Wait()
					accept(call)
					_ = (<-done).Body.Close()
					c.wantReasons()
					time.Sleep(pause)
					s.stall(false)
					seen := call.seen()
					Equal(t, "bytes that arrived", len(seen.body), size)
					if !seen.answered {
						call.data(end, "")
					}
					synctest.Wait()
					c.wantReasons(reason)
				}, streamWindow(mib))
			})
		}
	}
}

func TestALargeUploadNeedsAPingOnlyIfItsConnectionIsToBeClosed(t *testing.T) {
	for fate, pings := range map[string]int{"kept": 0, "used once": 1, "draining": 1} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			s.grant(mib)
			req := post(t, strings.Repeat("x", mib))
			req.Close = fate == "used once"
			done, call := s.exchange(c, req)
			synctest.Wait()
			if fate == "draining" {
				s.goAway(call.id, http2.ErrCodeNo)
			}
			call.ok("")
			(<-done).want(t, 200, "")
			Equal(t, "pings on a connection that is "+fate, s.seen().pings, pings)
			c.wantReasons(conn.Finished)
		}, streamWindow(mib))
	}
}

func TestUploadsThatOutlastTheirResponsesTogetherSharePings(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		var calls []call
		for range 4 {
			_, call := s.exchange(c, post(t, "x"))
			call.headers(end, ":status", "202")
			calls = append(calls, call)
		}
		s.clog()
		for _, call := range calls {
			call.grant(1)
			synctest.Wait()
		}
		s.stall(false)
		Equal(t, "pings", s.seen().pings, 2)
		c.wantReasons(slices.Repeat([]conn.Reason{conn.Finished}, 4)...)
	}, streamWindow(0))
}

func TestAnUploadIntoAFullSocketLastsWhileTheServerShowsThatItReads(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.grant(10 * mib)
		s.stall(true)
		done, call := s.exchange(c, post(t, strings.Repeat("x", mib)))
		call.headers(end, ":status", "202")
		(<-done).want(t, 202, "")
		for range 3 {
			time.Sleep(2 * time.Second)
			call.grant(1)
		}
		c.wantReasons()
		time.Sleep(3100 * time.Millisecond)
		c.wantReasons(conn.Abandoned)
		Equal(t, "the ending's status", c.ended()[0].StatusCode, 202)
	}, streamWindow(10*mib))
}

func TestWhatEndsAnUploadAfterItsResponseHasBegun(t *testing.T) {
	type scene struct {
		call
		cancel func()
		done   <-chan result
	}
	accepted := func(t *testing.T, x scene) {
		x.headers(end, ":status", "202")
		(<-x.done).want(t, 202, "")
	}
	for name, test := range map[string]struct {
		play   func(*testing.T, scene)
		reason conn.Reason
		reset  string
	}{
		"a stall": {func(t *testing.T, x scene) {
			accepted(t, x)
			time.Sleep(2900 * time.Millisecond)
			Equal(t, "reset too soon", x.seen().reset, "")
			time.Sleep(200 * time.Millisecond)
		}, conn.Abandoned, "CANCEL"},
		"the request's end": {func(t *testing.T, x scene) { accepted(t, x); x.cancel() }, conn.Canceled, "CANCEL"},
		"the server's reset": {func(t *testing.T, x scene) {
			x.ok("kept")
			x.rst(http2.ErrCodeNo)
			synctest.Wait()
			(<-x.done).want(t, 200, "kept")
		}, conn.Finished, ""},
		"closing an open body": {func(_ *testing.T, x scene) {
			x.headers(more, ":status", "200")
			_ = (<-x.done).Body.Close()
		}, conn.Abandoned, "CANCEL"},
		"an error status": {func(t *testing.T, x scene) {
			x.headers(more, ":status", "413")
			x.grant(100)
			Equal(t, "sent after the status", len(x.seen().body), 0)
			x.data(end, "too large")
			(<-x.done).want(t, 413, "too large")
		}, conn.Abandoned, "CANCEL"},
	} {
		for blocked, text := range map[string]string{"by the window": "x", "in its source": ""} {
			t.Run(name+", blocked "+blocked, func(t *testing.T) {
				bubble(t, nil, func(t *testing.T, c *client, s *server) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					body, sink := piped(t)
					done, call := s.exchange(c, request(ctx, "PUT", body))
					_, _ = io.WriteString(sink, text)
					test.play(t, scene{call, cancel, done})
					Equal(t, "reset", call.seen().reset, test.reset)
					Equal(t, "closes", body.Closes.Load(), 1)
					c.wantReasons(test.reason)
					s.stillServes(c)
				}, streamWindow(0), streamLimit(1))
			})
		}
	}
}

func TestTheHeadTimeoutRunsFromTheEndOfTheUpload(t *testing.T) {
	bubble(t, &http.Transport{ResponseHeaderTimeout: time.Second}, func(t *testing.T, c *client, s *server) {
		body, sink := piped(t)
		start := time.Now()
		done, call := s.exchange(c, request(t.Context(), "PUT", body))
		time.Sleep(5 * time.Second)
		_ = sink.Close()
		WantIs(t, (<-done).Err, conn.ErrHeadTimeout)
		Equal(t, "took", time.Since(start), 6*time.Second)
		Equal(t, "reset", call.seen().reset, "CANCEL")

		WantIs(t, c.do(get(t)).Err, conn.ErrHeadTimeout)
		s.accept()
		got, call := s.openBody(c, get(t))
		time.Sleep(5 * time.Second)
		call.data(end, "slow")
		got.want(t, 200, "slow")
	})
}
