package pool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// stuckAt sets up a request that gets stuck at some stage, and calls reached when it has.
type stuckAt func(t *testing.T, proto Protocol, p *pool.Transport, reached func()) (url string, body io.Reader)

// atServer gets stuck once the request's head has arrived.
func atServer(body func() io.Reader) stuckAt {
	return func(t *testing.T, proto Protocol, _ *pool.Transport, reached func()) (string, io.Reader) {
		over := make(chan struct{})
		server := Start(t, proto, func(http.ResponseWriter, *http.Request) {
			reached()
			<-over
		})
		t.Cleanup(func() { close(over) })
		return server.URL, body()
	}
}

func noBody() io.Reader { return nil }

var stages = map[string]stuckAt{
	"waiting": func(t *testing.T, proto Protocol, p *pool.Transport, reached func()) (string, io.Reader) {
		server := Start(t, proto, Hang, oneStream)
		p.MaxConnections = 1
		Open(t)(p.RoundTrip(Get(t.Context(), server.URL)))
		go func() {
			Eventually(t, "it waits", func() bool { return p.Stats().Waiting == 1 })
			reached()
		}()
		return server.URL, nil
	},
	"dialing": func(_ *testing.T, _ Protocol, p *pool.Transport, reached func()) (string, io.Reader) {
		p.Base.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			reached()
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return "http://a", nil
	},
	"shaking hands": func(t *testing.T, _ Protocol, _ *pool.Transport, reached func()) (string, io.Reader) {
		return Script(t, TLS, func(c *Conn) {
			reached()
			_, _ = io.Copy(io.Discard, c.Raw)
		}).URL, nil
	},
	"writing": atServer(func() io.Reader { return Endless('x') }),
	"reading its own body": atServer(func() io.Reader {
		r, _ := io.Pipe()
		return r
	}),
	"reading the head": atServer(noBody),
	"reading the body": func(t *testing.T, proto Protocol, _ *pool.Transport, _ func()) (string, io.Reader) {
		return Start(t, proto, Hang).URL, nil
	},
}

// sendAndRead calls reached, too, once the response's body has begun.
func sendAndRead(p *pool.Transport, req *http.Request, reached func()) error {
	resp, err := p.RoundTrip(req)
	if err == nil {
		_, _ = resp.Body.Read(make([]byte, 1))
		go reached()
	}
	_, err = Text(resp, err)
	return err
}

func TestCancellationAtEveryStageReturnsTheCause(t *testing.T) {
	for name, stage := range stages {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				cause := errors.New("the caller's own cause")
				ctx, cancel := context.WithCancelCause(t.Context())
				p := newPool(t)
				reached := func() { cancel(cause) }
				url, body := stage(t, proto, p, reached)
				WantIs(t, sendAndRead(p, NewRequest(ctx, "POST", url, body), reached), cause)
			})
		})
	}
}

func TestRequestCancelIsHonouredAtEveryStage(t *testing.T) {
	for name, stage := range stages {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				p, cancel := newPool(t), make(chan struct{})
				reached := sync.OnceFunc(func() { close(cancel) })
				url, body := stage(t, proto, p, reached)
				req := NewRequest(t.Context(), "POST", url, body)
				req.Cancel = cancel //nolint:staticcheck // http.Client sets it.
				WantError(t, sendAndRead(p, req, reached), "request canceled")
			})
		})
	}
}

func TestClientTimeoutKeepsItsPhrase(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		_, err := (&http.Client{Transport: newPool(t), Timeout: 30 * time.Millisecond}).Get(server.URL)
		WantIs(t, err, context.DeadlineExceeded)
	})
}

func TestCancelingAnUnreadBodyFreesItsSlot(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, okOrHang, oneStream), newPool(t)
		p.MaxConnections = 1
		ctx, cancel := context.WithCancel(t.Context())
		Open(t)(p.RoundTrip(Get(ctx, server.URL+"/hang")))
		cancel()
		getOK(t, p, server.URL)
	})
}

func TestCancelRightAfterAFinishedRequestHarmsNoOther(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, _ *http.Request) {
			Flush(w, "o")
			Flush(w, "k")
		})
		p := newPool(t)
		p.MaxConnections = 1
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 100 {
					ctx, cancel := context.WithCancel(t.Context())
					text, err := Text(p.RoundTrip(Post(ctx, server.URL, "x")))
					cancel()
					if text != "ok" || err != nil {
						t.Errorf("got %q, %v", text, err)
					}
				}
			})
		}
		callers.Wait()
		Equal(t, "accepted", server.Accepted(), 1)
	})
}

func TestCloseWakesABlockedReadAndMayBeRepeated(t *testing.T) {
	eachBubble(t, func(t *testing.T, proto Protocol) {
		server, base := ScriptInMemory(t, proto, func(c *Conn) {
			for r := c.Responder(proto); r.Next(); {
				r.Begin(200)
			}
		})
		resp := Open(t)(over(t, base).RoundTrip(Get(t.Context(), server.URL)))
		time.AfterFunc(time.Second, func() { _ = resp.Body.Close() })
		_, err := resp.Body.Read(make([]byte, 1))
		WantError(t, err, "closed")
		WantIs(t, resp.Body.Close(), nil)
	})
}

func TestARequestThatIsCanceledBeforeItIsWrittenIsNotSent(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, Say("ok")), newPool(t)
		getOK(t, p, server.URL)
		ctx, cancel := context.WithCancel(t.Context())
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { cancel() }})
		WantIs(t, <-start(p, Post(ctx, server.URL, "x")), context.Canceled)
		getOK(t, p, server.URL)
		Equal(t, "connections, requests", []int{server.Accepted(), server.Requests()}, []int{1, 2})
	})
}

// lingering stays readable after Close has sent TLS's alert, until the server closes.
type lingering struct{ net.Conn }

func (lingering) Close() error { return nil }

func TestAnEndThatOurOwnCloseProvokedIsNotTakenForTheResponses(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"until the close": {"HTTP/1.0 200 OK\r\n\r\npart", ""},
		"chunks":          {chunkedHead + "4\r\npart\r\n", "0\r\n\r\n"},
		"no head yet":     {"", OK("")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, base := ScriptInMemory(t, TLS, func(conn *Conn) {
					conn.Request()
					conn.Send(c.before)
					conn.AwaitClose()
					conn.Send(c.after)
				})
				connect := base.DialContext
				base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
					conn, err := connect(ctx, network, address)
					return lingering{conn}, err
				}
				WantIs(t, <-start(over(t, base), Get(within(t, time.Second), server.URL)), context.DeadlineExceeded)
			})
		})
	}
}

func TestAContextThatManyRequestsHaveSharedStillCancelsTheNext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := Start(t, Plain, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/last" {
			cancel()
			<-r.Context().Done()
		}
	})
	p := newPool(t)
	for range 4 {
		WantIs(t, <-start(p, Get(ctx, server.URL)), nil)
	}
	WantIs(t, <-start(p, Get(ctx, server.URL+"/last")), context.Canceled)
}

func TestCancelingASharedContextSparesAnIdleConnection(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server, p := Start(t, Plain, Say("ok")), newPool(t)
	for range 4 {
		WantIs(t, <-start(p, Get(ctx, server.URL)), nil)
	}
	cancel()
	for range 4 {
		getOK(t, p, server.URL)
	}
	Equal(t, "accepted", server.Accepted(), 1)
}
