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
)

// wantChange checks that do makes this the Status, and that the Owner hears of it.
func (c *client) wantChange(do func(), want conn.Status) {
	c.t.Helper()
	var before int
	c.await(func() bool { before = c.changes; return true })
	do()
	synctest.Wait()
	equal(c.t, "status", c.Status(), want)
	c.await(func() bool { equal(c.t, "the owner was told", c.changes > before, true); return true })
}

func TestTheStatusFollowsTheServersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := connect(t, nil)
		equal(t, "before SETTINGS", c.Status(), conn.Status{Limit: 1, Expected: 100})
		done, first := s.exchange(c, get(t))
		c.wantChange(func() { s.settings(streamLimit(10)) }, conn.Status{Limit: 10, Expected: 10})
		s.exchange(c, get(t))

		c.wantChange(func() { s.settings(streamLimit(2)) }, conn.Status{Limit: 2, Expected: 2})
		c.do(get(t)).wantFailure(t, conn.NotSent, "not usable")
		c.wantChange(func() { s.settings(streamLimit(0)) }, conn.Status{Expected: 1})
		time.Sleep(900 * time.Millisecond)
		c.wantChange(func() { s.settings(streamLimit(3)) }, conn.Status{Limit: 3, Expected: 3})
		time.Sleep(time.Second)
		s.stillServes(c)

		s.settings(streamLimit(0))
		synctest.Wait()
		c.wantChange(func() { time.Sleep(1100 * time.Millisecond) }, conn.Status{Expected: 1, Draining: true})
		first.ok("unharmed")
		(<-done).want(t, 200, "unharmed")
		c.wantChange(c.Close, conn.Status{Expected: 1, Draining: true, Closed: true})
	})
}

func TestTheBasesSettingsAreAnnouncedAndKept(t *testing.T) {
	var counted []string
	base := &http.Transport{HTTP2: &http.HTTP2Config{
		StrictMaxConcurrentRequests: true, MaxDecoderHeaderTableSize: 9000, MaxReadFrameSize: 20_000,
		MaxReceiveBufferPerConnection: 200_000, MaxReceiveBufferPerStream: 70_000,
		CountError: func(kind string) { counted = append(counted, kind) },
	}}
	bubble(t, base, func(t *testing.T, c *client, s *server) {
		seen := s.seen()
		delete(seen.clientSettings, http2.SettingMaxHeaderListSize)
		equal(t, "settings", seen.clientSettings, map[http2.SettingID]int{
			http2.SettingEnablePush: 0, http2.SettingHeaderTableSize: 9000, http2.SettingMaxFrameSize: 20_000, http2.SettingInitialWindowSize: 70_000,
		})
		equal(t, "the connection's window", seen.credit, 200_000)
		equal(t, "waiting beats dialing", c.Status().Expected > 1<<20, true)
		done, call := s.exchange(c, get(t))
		call.rst(http2.ErrCodeInternal)
		<-done
		equal(t, "errors", counted, []string{"recv_rststream_INTERNAL_ERROR"})
	}, streamLimit(2))
}

func TestWhatAFailureSaysOfItsRequest(t *testing.T) {
	reset := func(code http2.ErrCode) func(call) { return func(c call) { c.rst(code) } }
	hangUp := func(c call) { _ = c.s.socket.Close() }
	for name, test := range map[string]struct {
		play       func(call)
		stage      conn.Stage
		reason     conn.Reason
		needsHTTP1 bool
		phrase     string
	}{
		"REFUSED_STREAM":           {reset(http2.ErrCodeRefusedStream), conn.NotProcessed, conn.Failed, false, "REFUSED_STREAM; received from peer"},
		"HTTP_1_1_REQUIRED":        {reset(http2.ErrCodeHTTP11Required), conn.NotProcessed, conn.Failed, true, "HTTP_1_1_REQUIRED"},
		"another reset":            {reset(http2.ErrCodeInternal), conn.Final, conn.Failed, false, "stream error: stream ID 1; INTERNAL_ERROR"},
		"a reset with NO_ERROR":    {reset(http2.ErrCodeNo), conn.Final, conn.Failed, false, "NO_ERROR"},
		"a GOAWAY below it":        {func(c call) { c.s.goAway(0, http2.ErrCodeNo) }, conn.NotProcessed, conn.Stale, false, "graceful shutdown GOAWAY"},
		"a GOAWAY to HTTP/1.1":     {func(c call) { c.s.goAway(0, http2.ErrCodeHTTP11Required) }, conn.NotProcessed, conn.Stale, true, "HTTP_1_1_REQUIRED"},
		"a GOAWAY that covers it":  {func(c call) { c.s.goAway(1, http2.ErrCodeHTTP11Required); hangUp(c) }, conn.NotAnswered, conn.Died, false, `server sent GOAWAY and closed the connection; LastStreamID=1, ErrCode=HTTP_1_1_REQUIRED, debug="bye"`},
		"a lost connection":        {hangUp, conn.NotAnswered, conn.Died, false, "unexpected EOF"},
		"one that is lost mid-1xx": {func(c call) { c.headers(more, ":status", "103"); hangUp(c) }, conn.Final, conn.Died, false, "unexpected EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				done, call := s.exchange(c, post(t, "pay"))
				synctest.Wait()
				test.play(call)
				got := <-done
				got.wantFailure(t, test.stage, test.phrase)
				equal(t, "needs HTTP/1.1", got.NeedsHTTP1, test.needsHTTP1)
				equal(t, "a retry may mend it", test.needsHTTP1 || fault.Network(got.Err), true)
				c.wantReasons(test.reason)
				equal(t, "the ending's stage", c.ended()[0].Stage, test.stage)
				wantIs(t, c.ended()[0].Err, got.Err)
				equal(t, "our reset", call.seen().reset, "")
			})
		})
	}
}

func TestABodyThatBreaksOffKeepsItsBytesAndProvesNothing(t *testing.T) {
	for name, cut := range map[string]func(call){
		"REFUSED_STREAM": func(c call) { c.rst(http2.ErrCodeRefusedStream) },
		"GOAWAY":         func(c call) { c.s.goAway(0, http2.ErrCodeNo) },
		"a close":        func(c call) { _ = c.s.socket.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				got, call := s.openBody(c, get(t))
				call.data(more, "half")
				cut(call)
				synctest.Wait()
				text, err := got.read()
				equal(t, "text", text, "half")
				equal(t, "a retry may mend it", fault.Network(err), true)
				equal(t, "stage", c.ended()[0].Stage, conn.Final)
			})
		})
	}
}

func TestAGoAwayInTwoStages(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		keptDone, kept := s.exchange(c, get(t))
		lateDone, _ := s.exchange(c, get(t))
		c.wantChange(func() { s.goAway(1<<31-1, http2.ErrCodeNo) }, conn.Status{Limit: 5, Expected: 5, Draining: true})
		c.do(get(t)).wantFailure(t, conn.NotSent, "GOAWAY")
		equal(t, "failed at the first", len(lateDone), 0)
		s.goAway(kept.id, http2.ErrCodeNo)
		(<-lateDone).wantFailure(t, conn.NotProcessed, "GOAWAY")
		kept.ok("done")
		(<-keptDone).want(t, 200, "done")
	}, streamLimit(5))
}

// The pool resends NotSent without counting, which would never end if each new connection were like this one.
func TestAConnectionThatEndsBeforeServingAnyoneCountsAgainstTheRequest(t *testing.T) {
	for phrase, spoil := range map[string]func(*server){
		"GOAWAY":         func(s *server) { s.goAway(0, http2.ErrCodeNo) },
		"unexpected EOF": func(s *server) { _ = s.socket.Close() },
	} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			spoil(s)
			synctest.Wait()
			c.do(post(t, "pay")).wantFailure(t, conn.NotProcessed, phrase)
		})
	}
}

func TestAPeerThatIsNoHTTP2ServerIsNotWorthAResend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := connect(t, nil)
		_, _ = io.WriteString(s.socket, "HTTP/1.1 400 Bad Request\r\n\r\n")
		synctest.Wait()
		c.do(get(t)).wantFailure(t, conn.Final, "HTTP/1.1")
	})
}

func TestAConnectionDrainsWithItsLastStreamID(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		engine.SkipToLastStreamID(c.Conn)
		c.wantChange(func() { s.stillServes(c) }, conn.Status{Limit: 5, Expected: 5, Draining: true})
		c.do(get(t)).wantFailure(t, conn.NotSent, "not usable")
	}, streamLimit(5))
}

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
		equal(t, "stage", (<-done).Stage, conn.NotSent)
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
			wantIs(t, err, want)
			_, err = far.Read(make([]byte, 1))
			wantIs(t, err, io.EOF)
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
			if synctest.Wait(); sendsGoAway {
				s.goAway(0, http2.ErrCodeNo)
			}
			equal(t, "stage", (<-done).Stage, stage)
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
		wantIs(t, errors.Join(err, closing.Body.Close()), nil)
		cancel(cause)
		for _, done := range waiting {
			wantIs(t, (<-done).Err, cause)
		}
		synctest.Wait()
		equal(t, "rooms given back", len(c.ended()), 7)
		for _, got := range []result{reading, unread, c.do(request(ctx, "GET", nil))} {
			_, err = got.read()
			wantIs(t, err, cause)
		}
		equal(t, "a request that had already ended", c.ended()[7].Reason, conn.Unused)
		equal(t, "time taken", time.Since(start), 0)

		s.stall(false)
		seen := s.seen()
		equal(t, "streams, open streams", []int{len(seen.streams), seen.openStreams()}, []int{6, 0})
	}, streamWindow(10*mib))
}

func TestCanceledRequestsDoNotPileUpBehindAStalledServer(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.clog()
		for range 1000 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			wantIs(t, c.do(request(ctx, "GET", nil, "Authorization", strings.Repeat("x", 8<<10))).Err, context.DeadlineExceeded)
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
			equal(t, "silent", c.ended()[i].Silent, silent)
		}
	})
}

func TestWriteByteTimeout(t *testing.T) {
	bubble(t, &http.Transport{HTTP2: &http.HTTP2Config{WriteByteTimeout: time.Second}}, func(t *testing.T, c *client, s *server) {
		done, _ := s.exchange(c, get(t))
		time.Sleep(5 * time.Second)
		s.clog()
		start := time.Now()
		wantIs(t, (<-done).Err, os.ErrDeadlineExceeded)
		equal(t, "took", time.Since(start), time.Second)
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
				equal(t, "failed, closed", []bool{fault.Network(err), c.Status().Closed}, []bool{true, true})
			})
		})
	}
}
