package http2_test

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// wantChange checks that do makes this the Status, and that the Owner hears of it.
func (c *client) wantChange(do func(), want conn.Status) {
	c.t.Helper()
	var before int
	c.await(func() bool { before = c.changes; return true })
	do()
	synctest.Wait()
	Equal(c.t, "status", c.Status(), want)
	c.await(func() bool { Equal(c.t, "the owner was told", c.changes > before, true); return true })
}

func TestTheStatusFollowsTheServersLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, s := connect(t, nil)
		Equal(t, "before SETTINGS", c.Status(), conn.Status{Limit: 1, Expected: 100})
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
		MaxDecoderHeaderTableSize: 9000, MaxReadFrameSize: 20_000,
		MaxReceiveBufferPerConnection: 200_000, MaxReceiveBufferPerStream: 70_000,
		CountError: func(kind string) { counted = append(counted, kind) },
	}}
	bubble(t, base, func(t *testing.T, c *client, s *server) {
		seen := s.seen()
		delete(seen.clientSettings, http2.SettingMaxHeaderListSize)
		Equal(t, "settings", seen.clientSettings, map[http2.SettingID]int{
			http2.SettingEnablePush: 0, http2.SettingHeaderTableSize: 9000, http2.SettingMaxFrameSize: 20_000, http2.SettingInitialWindowSize: 70_000,
		})
		Equal(t, "the connection's window", seen.credit, 200_000)
		done, call := s.exchange(c, get(t))
		call.rst(http2.ErrCodeInternal)
		<-done
		Equal(t, "errors", counted, []string{"recv_rststream_INTERNAL_ERROR"})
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
		"a GOAWAY that covers it":  {func(c call) { c.s.goAway(1, http2.ErrCodeHTTP11Required); hangUp(c) }, conn.NotAnswered, conn.Died, true, `server sent GOAWAY and closed the connection; LastStreamID=1, ErrCode=HTTP_1_1_REQUIRED, debug="bye"`},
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
				Equal(t, "needs HTTP/1.1", got.NeedsHTTP1, test.needsHTTP1)
				Equal(t, "a retry may mend it", test.needsHTTP1 || fault.Network(got.Err), true)
				c.wantReasons(test.reason)
				Equal(t, "the ending's stage", c.ended()[0].Stage, test.stage)
				WantIs(t, c.ended()[0].Err, got.Err)
				Equal(t, "our reset", call.seen().reset, "")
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
				Equal(t, "text", text, "half")
				Equal(t, "a retry may mend it", fault.Network(err), true)
				Equal(t, "stage", c.ended()[0].Stage, conn.Final)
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
		Equal(t, "failed at the first", len(lateDone), 0)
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
