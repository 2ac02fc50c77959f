package conn_test

import (
	"io"
	"testing"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/keepalive"
)

func TestANewConnectionHasRoomAndNothingElseToReport(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		s := connect(t, p, answerOK).status()
		Equal(t, "shared", s.Limit > 1, p == HTTP2)
		Equal(t, "status", s, conn.Status{Limit: s.Limit, Expected: s.Expected})
	})
}

func TestEachChangeOfTheStreamLimitIsTold(t *testing.T) {
	limits := make(chan int)
	defer close(limits)
	o := connect(t, HTTP2, func(_ *Conn, r *Responder) {
		for limit := range limits {
			_ = r.Frames.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: uint32(limit)})
		}
	})
	for _, limit := range []int{7, 0, 50, 1} {
		limits <- limit
		o.awaitStatus("the limit has changed", func(s conn.Status) bool { return s.Limit == limit })
		Equal(t, "usable", o.usable(), true)
	}
}

func TestAGoAwayIsToldAndSparesTheStreamsThatItCovers(t *testing.T) {
	told := make(chan struct{})
	o := connect(t, HTTP2, func(c *Conn, r *Responder) {
		r.Next()
		r.Begin(200)
		_ = r.Frames.WriteGoAway(r.Stream, http2.ErrCodeNo, nil)
		Await(t, told)
		r.End("ok")
		c.AwaitClose()
	})
	resp := Open(t)(o.RoundTrip(o.get()))
	o.awaitStatus("it drains", func(s conn.Status) bool { return s.Draining && !s.Closed })
	_, failure := o.send(o.get())
	Equal(t, "stage of a later request", failure.Stage, conn.NotSent)
	close(told)
	Want(t, 200, "ok")(resp, nil)
}

func TestOnlyWhatAnHTTP2ServerTurnsAwayIsNotProcessed(t *testing.T) {
	reset := func(code http2.ErrCode) func(*Responder) {
		return func(r *Responder) { _ = r.Frames.WriteRSTStream(r.Stream, code) }
	}
	for name, c := range map[string]struct {
		refuse                   func(*Responder)
		notProcessed, needsHTTP1 bool
	}{
		"GOAWAY below it":   {func(r *Responder) { _ = r.Frames.WriteGoAway(0, http2.ErrCodeNo, nil) }, true, false},
		"REFUSED_STREAM":    {reset(http2.ErrCodeRefusedStream), true, false},
		"HTTP_1_1_REQUIRED": {reset(http2.ErrCodeHTTP11Required), true, true},
		"CANCEL":            {reset(http2.ErrCodeCancel), false, false},
		"INTERNAL_ERROR":    {reset(http2.ErrCodeInternal), false, false},
		"NO_ERROR":          {reset(http2.ErrCodeNo), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := connect(t, HTTP2, func(server *Conn, r *Responder) {
				r.Next()
				r.Upload(io.Discard)
				c.refuse(r)
				server.AwaitClose()
			})
			failure, _ := o.wantFailure(Post(t.Context(), o.url, "pay"))
			want := conn.Final
			if c.notProcessed {
				want = conn.NotProcessed
			}
			Equal(t, "stage", failure.Stage, want)
			Equal(t, "needs HTTP/1.1", failure.NeedsHTTP1, c.needsHTTP1)
		})
	}
}

func TestAnHTTP1ResponseTellsHowItsConnectionMayBeKept(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, func(c *Conn, _ *Responder) {
			for _, header := range []string{"Keep-Alive: timeout=5", "Connection: close"} {
				c.Request()
				c.Send(OK("ok", header))
			}
		})
		resp := Want(t, 200, "ok")(o.RoundTrip(o.get()))
		Equal(t, "idle limit", o.wantEnding(conn.Finished).ServerLimit, keepalive.ServerLimit(resp.Header))
		Want(t, 200, "ok")(o.RoundTrip(o.get()))
		o.wantEnding(conn.OneShot)
		Equal(t, "usable", o.usable(), false)
	}, Plain, TLS)
}

func TestAnUpgradeGivesTheRoomBackAndTheSocketToTheCaller(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, func(c *Conn, _ *Responder) {
			c.Request()
			c.Send("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(c, c.In, 4)
		})
		resp := Open(t)(o.RoundTrip(Get(t.Context(), o.url, "Connection", "upgrade", "Upgrade", "echo")))
		o.wantEnding(conn.Upgraded)
		Equal(t, "usable", o.usable(), false)
		w, _ := resp.Body.(io.Writer)
		_, _ = io.WriteString(w, "ping")
		Want(t, 101, "ping")(resp, nil)
	}, Plain, TLS)
}
