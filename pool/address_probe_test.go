package pool_test

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAPOSTIsNoProbeThoughTheBadConnectionWasUsedLast(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := over(t, twoAddresses(serve(answerStatus(503)), serve(Say("ok")), new(record[time.Time])))
		Want(t, 503, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		getOK(t, p, "http://a")
		for range 2 {
			time.Sleep(5 * time.Second)
			Want(t, 503, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		}
		time.Sleep(5 * time.Second)
		Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), "http://a", "pay")))
	})
}

// So it is with localhost, for a server that listens on one family.
func TestAProbeThatIsRefusedGoesBackToAKeptConnection(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var listening atomic.Bool
		var connections atomic.Int32
		first, second := serve(Say("first")), serve(Say("ok"))
		p := over(t, twoAddresses(&http.Transport{
			Protocols: first.Protocols,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				if !listening.Load() {
					return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
				}
				return first.DialContext(ctx, network, address)
			},
		}, &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			connections.Add(1)
			return second.DialContext(ctx, network, address)
		}}, new(record[time.Time])))
		for range 20 {
			getOK(t, p, "http://a")
			time.Sleep(time.Second)
		}
		Equal(t, "connections", connections.Load(), 1)
		listening.Store(true)
		time.Sleep(20 * time.Second)
		for range 2 {
			Want(t, 200, "first")(p.RoundTrip(Get(t.Context(), "http://a")))
		}
	})
}

func TestACallerThatLeavesABadAddressGetsItsOwnError(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		arrived := make(chan struct{})
		c.handle(0, func(w http.ResponseWriter, r *http.Request) {
			close(arrived)
			neverAnswer(w, r)
		})
		left := start(c.pool, Get(ctx, c.url))
		Await(t, arrived)
		c.handle(0, answerStatus(503))
		c.wantAnswersFrom(0)
		cancel()
		Equal(t, "it is context.Canceled itself", <-left == context.Canceled, true) //nolint:errorlint // Programs compare it.
	})
}
