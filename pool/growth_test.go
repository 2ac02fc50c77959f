package pool_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// fakeConn answers every write with a small response, and has no socket.
type fakeConn struct {
	net.Conn
	asked chan struct{}
	once  sync.Once
	ended chan struct{}
}

var fakeResponse = []byte(OK("ok"))

func (c *fakeConn) Write(p []byte) (int, error) {
	if !bytes.Contains(p, []byte("/hang")) {
		c.asked <- struct{}{}
	}
	return len(p), nil
}

func (c *fakeConn) Read(p []byte) (int, error) {
	select {
	case <-c.asked:
		return copy(p, fakeResponse), nil
	case <-c.ended:
		return 0, net.ErrClosed
	}
}

func (c *fakeConn) Close() error {
	c.once.Do(func() { close(c.ended) })
	return nil
}

func fakePool() *pool.Transport {
	p := pool.From(&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return &fakeConn{asked: make(chan struct{}, 1), ended: make(chan struct{})}, nil
	}})
	p.MaxConnections, p.Logger = pool.New().MaxConnections, slog.New(slog.DiscardHandler)
	return p
}

func liveHeap() int {
	var stats runtime.MemStats
	for range 3 { // Pools and cleanups take a round each.
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryReturnsAfterTenThousandOrigins(t *testing.T) {
	p, before := fakePool(), liveHeap()
	defer p.CloseIdleConnections()
	for i := range 10_000 {
		getOK(t, p, fmt.Sprintf("http://h%d", i))
	}
	Equal(t, "origins remembered", len(p.OriginStats()), p.Stats().Idle)
	if grown := liveHeap() - before; grown > 512<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}

func TestMemoryReturnsAfterTenThousandCanceledWaitersBehindABlockedDialer(t *testing.T) {
	p := withDefaults(t, &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	wave := func() {
		ctx, cancel := context.WithCancel(t.Context())
		var waiters sync.WaitGroup
		for range 1000 {
			waiters.Go(func() { _, _ = p.RoundTrip(Get(ctx, "http://a")) })
		}
		Eventually(t, "all wait", func() bool { return p.Stats().Waiting >= 1000-p.MaxConnections })
		cancel()
		waiters.Wait()
	}
	wave() // The runtime keeps what it needs for this many goroutines.
	before := liveHeap()
	for range 10 {
		wave()
	}
	Equal(t, "waiting", p.Stats().Waiting, 0)
	if grown := liveHeap() - before; grown > 512<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}

// idleCost returns the goroutines and bytes that go when n idle connections, each to an origin of its own, are closed.
func idleCost(t *testing.T, proto Protocol, dialer *Dialer) (goroutines, heap int) {
	t.Helper()
	const n = 100
	over := make(chan struct{})
	server := Script(t, proto, func(c *Conn) {
		if proto == HTTP2 {
			f := c.HTTP2()
			stream, _ := f.Request()
			f.OK(stream, "ok")
		} else {
			c.Request()
			c.Send(OK("ok"))
		}
		<-over // The server's share stays the same.
	})
	defer close(over)
	p := newPool(t)
	p.MaxIdle = -1
	scheme, address, _ := strings.Cut(server.URL, "://")
	p.Base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		if dialer != nil {
			return dialer.DialContext(ctx, network, address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	for i := range n {
		getOK(t, p, fmt.Sprintf("%s://h%d.example.com", scheme, i))
	}
	heap, goroutines = liveHeap(), runtime.NumGoroutine()
	p.CloseIdleConnections()
	heap -= liveHeap()
	return (goroutines - runtime.NumGoroutine() + n/2) / n, heap / n
}

func TestWhatAnIdleConnectionHolds(t *testing.T) {
	// What earlier tests leave behind may be freed during a measurement, which only adds to it.
	leastCost := func(proto Protocol) (goroutines, heap int) {
		goroutines, heap = idleCost(t, proto, nil)
		for range 2 {
			g, h := idleCost(t, proto, nil)
			goroutines, heap = min(goroutines, g), min(heap, h)
		}
		return goroutines, heap
	}
	plainGoroutines, plainHeap := leastCost(Plain)
	tlsGoroutines, tlsHeap := leastCost(TLS)
	http2Goroutines, _ := idleCost(t, HTTP2, nil)
	parkedGoroutines, _ := idleCost(t, Plain, &Dialer{HideDescriptor: true})
	t.Logf("bytes: plain %d, TLS %d", plainHeap, tlsHeap)
	Equal(t, "goroutines: plain, TLS", []int{plainGoroutines, tlsGoroutines}, []int{0, 0})
	wantAtMost(t, "goroutines over HTTP/2", http2Goroutines, 2)
	wantAtMost(t, "goroutines without a descriptor", parkedGoroutines, 1)
	Equal(t, "plain is under 2 KiB", plainHeap > 0 && plainHeap < 2<<10, true)
	Equal(t, "TLS holds no buffer of ours", tlsHeap < 16<<10, true)
}

// BenchmarkGrowth shows that one operation costs the same in a small pool and a large one.
func BenchmarkGrowth(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("waiters=", n), func(b *testing.B) {
			p, left := fakePool(), make(chan struct{}, 1000)
			defer p.CloseIdleConnections()
			var callers sync.WaitGroup
			for range n {
				callers.Go(func() {
					req := Get(b.Context(), "http://a")
					for range left {
						_, _ = Text(p.RoundTrip(req))
					}
				})
			}
			b.ResetTimer()
			for range b.N {
				left <- struct{}{}
			}
			close(left)
			callers.Wait()
		})
		for name, maxIdle := range map[string]int{"idle": -1, "evicting": n - 1} {
			b.Run(fmt.Sprint(name, "=", n), func(b *testing.B) {
				p := fakePool()
				defer p.CloseIdleConnections()
				p.MaxIdle = maxIdle
				requests := make([]*http.Request, n)
				for i := range requests {
					requests[i] = Get(b.Context(), fmt.Sprintf("http://h%d", i))
					Want(b, 200, "ok")(p.RoundTrip(requests[i]))
				}
				for i := 0; b.Loop(); i++ {
					_, _ = Text(p.RoundTrip(requests[i%n]))
					p.Stats()
				}
			})
		}
	}
}
