package http2_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// clog makes the client's writer block.
func (s *server) clog() {
	s.stall(true)
	for range 2 {
		s.write(func(f *http2.Framer) error { return f.WritePing(false, [8]byte{}) })
		synctest.Wait()
	}
}

func TestARequestThatNeverLeftTheQueueWasNotSent(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		s.clog()
		done := c.start(post(t, "pay"))
		synctest.Wait()
		_ = s.socket.Close()
		Equal(t, "stage", (<-done).Stage, conn.NotSent)
	})
}

func TestCloseSendsWhatIsQueuedUnlessItsRequestIsToldOtherwise(t *testing.T) {
	for arrived, canceled := range []bool{false, true} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			s.stillServes(c)
			s.clog()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := c.start(request(ctx, "POST", strings.NewReader("pay")))
			synctest.Wait()
			if canceled {
				cancel()
				synctest.Wait()
			}
			go c.Close()
			synctest.Wait()
			s.stall(false)
			Equal(t, "not sent", (<-done).Stage == conn.NotSent, !canceled)
			Equal(t, "arrived", len(s.seen().streams)-1, arrived)
		})
	}
}

func TestAViolationsGoAwayCarriesNoRequestThatWasCalledNotSent(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		s.clog()
		done := c.start(post(t, "pay"))
		synctest.Wait()
		s.write(rawFrame(http2.FrameData, 0, 2, "x"))
		synctest.Wait()
		s.stall(false)
		Equal(t, "stage", (<-done).Stage, conn.NotSent)
		seen := s.seen()
		Equal(t, "GOAWAY", seen.goAwayCode, "PROTOCOL_ERROR")
		Equal(t, "streams", len(seen.streams), 1)
	})
}

// slowOwner takes a second to release.
type slowOwner struct{ *client }

func (o slowOwner) Release(ending conn.Ending) error {
	time.Sleep(time.Second)
	return o.client.Release(ending)
}

func TestTheRoomIsBackBeforeTheCallerSeesTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s, c := serve(t, far), newClient(t, new(http.Transport))
		c.attach(engine.NewEngine(c.base), near, slowOwner{c})
		s.settings()
		got, call := s.openBody(c, get(t))
		call.data(end, "all")
		synctest.Wait()
		got.want(t, 200, "all")
		c.wantReasons(conn.Finished)
	})
}

type brokenWrites struct {
	net.Conn
	broken <-chan struct{}
}

func (c brokenWrites) Write(p []byte) (int, error) {
	select {
	case <-c.broken:
		return 0, io.ErrClosedPipe
	default:
		return c.Conn.Write(p)
	}
}

func TestAPrefaceThatCannotBeWrittenFailsTheDial(t *testing.T) {
	for want, breaks := range map[error]bool{io.ErrClosedPipe: true, context.DeadlineExceeded: false} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			broken := make(chan struct{})
			if breaks {
				close(broken)
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			owner := new(client)
			_, err := engine.NewEngine(new(http.Transport)).Open(ctx, conn.NewSocket(brokenWrites{near, broken}), owner)
			WantIs(t, err, want)
			_, err = far.Read(make([]byte, 1))
			WantIs(t, err, io.EOF)
		})
	}
}

func TestAFailedWriteWaitsAMomentForAGoAway(t *testing.T) {
	for stage, sendsGoAway := range map[conn.Stage]bool{conn.NotProcessed: true, conn.NotAnswered: false} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			s, base, broken := serve(t, far), new(http.Transport), make(chan struct{})
			c := open(t, engine.NewEngine(base), base, brokenWrites{near, broken})
			s.settings()
			synctest.Wait()
			close(broken)
			done := c.start(post(t, "pay"))
			synctest.Wait()
			if sendsGoAway {
				s.goAway(0, http2.ErrCodeNo)
			}
			Equal(t, "stage", (<-done).Stage, stage)
		})
	}
}

func TestCancellationIsPromptAtEveryStageEvenWithAFullSocket(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		cause := errors.New("the caller left")
		ctx, cancel := context.WithCancelCause(t.Context())
		s.grant(10 * mib)
		reading, call := s.openBody(c, request(ctx, "GET", nil))
		unread, _ := s.openBody(c, request(ctx, "GET", nil))
		closing, _ := s.openBody(c, get(t))
		s.clog()
		var waiting []<-chan result
		for _, req := range []*http.Request{
			request(ctx, "GET", nil),
			request(ctx, "PUT", streamed(t, strings.NewReader(strings.Repeat("x", 5*mib)))),
			request(ctx, "GET", nil, "Big", strings.Repeat("~", mib)),
			request(ctx, "GET", nil), // It finds the queue full.
		} {
			waiting = append(waiting, c.start(req))
			synctest.Wait()
		}
		start := time.Now()
		call.data(more, strings.Repeat("x", 2*mib))
		_, err := io.CopyN(io.Discard, reading.Body, 2*mib)
		WantIs(t, errors.Join(err, closing.Body.Close()), nil)
		cancel(cause)
		for _, done := range waiting {
			WantIs(t, (<-done).Err, cause)
		}
		synctest.Wait()
		Equal(t, "rooms given back", len(c.ended()), 7)
		for _, got := range []result{reading, unread, c.do(request(ctx, "GET", nil))} {
			_, err = got.read()
			WantIs(t, err, cause)
		}
		Equal(t, "a request that had already ended", c.ended()[7].Reason, conn.Unused)
		Equal(t, "time taken", time.Since(start), 0)

		s.stall(false)
		seen := s.seen()
		Equal(t, "streams, open streams", []int{len(seen.streams), seen.openStreams()}, []int{6, 0})
	}, streamWindow(10*mib))
}

func TestCanceledRequestsDoNotPileUpBehindAStalledServer(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.clog()
		for range 1000 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			WantIs(t, c.do(request(ctx, "GET", nil, "Authorization", strings.Repeat("x", 8<<10))).Err, context.DeadlineExceeded)
			cancel()
		}
		patient := c.start(request(t.Context(), "GET", nil, "Patient", "yes"))
		synctest.Wait()
		s.stall(false)
		if queued := len(s.seen().streams) * 8 << 10; queued > mib {
			t.Errorf("%d bytes were queued", queued)
		}
		call := s.accept()
		for call.field("patient") == "" {
			call = s.accept()
		}
		call.ok("")
		(<-patient).want(t, 200, "")
	})
}

func TestSilenceIsReportedOnlyIfNothingAtAllArrived(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		for i, silent := range []bool{true, false} {
			ctx, cancel := context.WithCancel(t.Context())
			done, _ := s.exchange(c, request(ctx, "GET", nil))
			if !silent {
				s.grant(1)
			}
			synctest.Wait()
			cancel()
			<-done
			Equal(t, "silent", c.ended()[i].Silent, silent)
		}
	})
}

func TestWriteByteTimeout(t *testing.T) {
	bubble(t, &http.Transport{HTTP2: &http.HTTP2Config{WriteByteTimeout: time.Second}}, func(t *testing.T, c *client, s *server) {
		done, _ := s.exchange(c, get(t))
		time.Sleep(5 * time.Second)
		s.clog()
		start := time.Now()
		WantIs(t, (<-done).Err, os.ErrDeadlineExceeded)
		Equal(t, "took", time.Since(start), time.Second)
	})
}

// closer is an Owner that closes its connection at every word from it.
type closer struct{ *client }

func (c closer) Release(ending conn.Ending) error {
	c.Close()
	return c.client.Release(ending)
}

func (c closer) Changed() {
	if c.Status().Draining {
		c.Close()
	}
}

func TestTheOwnerMayCloseFromWithinItsCalls(t *testing.T) {
	for name, provoke := range map[string]func(call){
		"the end of a body": func(c call) { c.data(end, "") },
		"GOAWAY":            func(c call) { c.s.goAway(1<<31-1, http2.ErrCodeNo) },
		"a lost connection": func(c call) { _ = c.s.socket.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				s, c := serve(t, far), newClient(t, new(http.Transport))
				c.attach(engine.NewEngine(c.base), near, closer{c})
				s.settings()
				synctest.Wait()
				_, call := s.openBody(c, get(t))
				other, _ := s.openBody(c, get(t))
				provoke(call)
				_, err := other.read()
				Equal(t, "failed, closed", []bool{fault.Network(err), c.Status().Closed}, []bool{true, true})
			})
		})
	}
}

// The pool closes a connection on the goroutine of its last caller.
func TestCloseDoesNotWaitForAWriteThatHasLongBeenBlocked(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.clog()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c.do(request(ctx, "GET", nil))
		start := time.Now()
		c.Close()
		Equal(t, "time taken", time.Since(start), 0)
	})
}
