package http2_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// pooled runs test in a bubble, with a pool whose every connection leads to serve.
func pooled(t *testing.T, serve func(*Conn), test func(*testing.T, *pool.Transport, *Scripted)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server, base := ScriptInMemory(t, HTTP2, serve)
		p := pool.From(base)
		defer p.CloseIdleConnections()
		test(t, p, server)
	})
}

const pooledURL = "https://example.com/"

// Some load balancers reset every further stream of a connection that they have fallen out with.
func TestAConnectionWhoseServerClaimsAProtocolErrorIsLeft(t *testing.T) {
	for method, wantFailed := range map[string]bool{"GET": false, "PUT": false, "POST": true} {
		pooled(t, func(c *Conn) {
			frames := c.HTTP2()
			for id, _ := frames.Request(); id != 0; id, _ = frames.Request() {
				if c.Index == 0 && id > 1 {
					_ = frames.WriteRSTStream(id, http2.ErrCodeProtocol)
				} else {
					frames.OK(id, "ok")
				}
			}
		}, func(t *testing.T, p *pool.Transport, server *Scripted) {
			var failed []bool
			for range 3 {
				_, err := Text(p.RoundTrip(NewRequest(t.Context(), method, pooledURL, strings.NewReader("x"))))
				failed = append(failed, err != nil)
			}
			Equal(t, method+" failed", failed, []bool{false, wantFailed, false})
			Equal(t, "connections", server.Accepted(), 2)
		})
	}
}

func TestCallersWithShortDeadlinesSoonLeaveASilentConnection(t *testing.T) {
	pooled(t, func(c *Conn) {
		frames := c.HTTP2()
		if c.Index > 0 {
			frames.Echo()
			return
		}
		id, body := frames.Request()
		frames.OK(id, body)
		c.AwaitClose()
	}, func(t *testing.T, p *pool.Transport, _ *Scripted) {
		Want(t, 200, "x")(p.RoundTrip(Post(t.Context(), pooledURL, "x")))
		var callers sync.WaitGroup
		var late atomic.Int32
		for start := time.Now(); time.Since(start) < 5*time.Second; time.Sleep(10 * time.Millisecond) {
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				if _, err := Text(p.RoundTrip(Post(ctx, pooledURL, "x"))); err != nil && time.Since(start) > 2*time.Second {
					late.Add(1)
				}
			})
		}
		callers.Wait()
		Equal(t, "failures after two seconds", late.Load(), 0)
	})
}
