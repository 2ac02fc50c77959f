package pool_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// over returns a pool that must have given back every slot when the test ends.
func over(t *testing.T, base *http.Transport) *pool.Transport {
	t.Helper()
	p := pool.From(base)
	p.Logger = slog.New(slog.DiscardHandler)
	t.Cleanup(func() {
		Eventually(t, "every slot is given back", func() bool {
			p.CloseIdleConnections()
			s := p.Stats()
			return s.Open == 0 && s.Idle == 0 && s.Dialing == 0 && s.Waiting == 0 && len(p.OriginStats()) == 0
		})
	})
	return p
}

func newPool(t *testing.T) *pool.Transport {
	t.Helper()
	return over(t, Base())
}

// eachSocket runs test over HTTP/1.1, with and without TLS, for each way of looking into an idle connection.
func eachSocket(t *testing.T, test func(*testing.T, Protocol, *pool.Transport)) {
	t.Helper()
	Each(t, func(t *testing.T, proto Protocol) {
		for name, dialer := range map[string]*Dialer{"bare": nil, "wrapped": {}, "parked": {HideDescriptor: true}} {
			t.Run(name, func(t *testing.T) {
				p := newPool(t)
				if dialer != nil {
					p.Base.DialContext = dialer.DialContext
				}
				test(t, proto, p)
			})
		}
	}, Plain, TLS)
}

// answerAll replies to every request on c with the same text.
func answerAll(c *Conn, text string) {
	for c.Request() != nil {
		c.Send(text)
	}
}

// start runs a request on its own goroutine.
func start(rt http.RoundTripper, req *http.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := Text(rt.RoundTrip(req))
		done <- err
	}()
	return done
}

// okOrHang holds the body open for the path /hang.
func okOrHang(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hang" {
		Hang(w, r)
	} else {
		Say("ok")(w, r)
	}
}

func getOK(t *testing.T, p *pool.Transport, url string) *http.Response {
	t.Helper()
	return Want(t, 200, "ok")(p.RoundTrip(Get(context.Background(), url)))
}

func oneStream(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1} }

// eachInMemory runs test in a synctest bubble for each protocol. serve starts a server there, for every http URL.
func eachInMemory(t *testing.T, test func(t *testing.T, serve func(http.HandlerFunc) *http.Transport)) {
	t.Helper()
	Each(t, func(t *testing.T, proto Protocol) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(handler http.HandlerFunc) *http.Transport {
				base := InMemory(t, handler, oneStream)
				if proto == HTTP2 {
					SpeakHTTP2(base)
				}
				return base
			})
		})
	}, Plain, HTTP2)
}

// eachBubble runs test in a synctest bubble for each protocol.
func eachBubble(t *testing.T, test func(*testing.T, Protocol), protocols ...Protocol) {
	t.Helper()
	Each(t, func(t *testing.T, proto Protocol) {
		synctest.Test(t, func(t *testing.T) { test(t, proto) })
	}, protocols...)
}

func burst(t *testing.T, callers, each int, call func(id string) error) {
	t.Helper()
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := range each {
				if err := call(fmt.Sprint(caller, "-", i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
}

// within returns a context that ends after d, or with the test.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// patiently returns a context for requests that are to succeed, so that a hang fails the test.
func patiently(t *testing.T) context.Context { return within(t, 20*time.Second) }

func wantAtMost[T cmp.Ordered](t *testing.T, what string, got, most T) {
	t.Helper()
	if got > most {
		t.Fatalf("%s: got %v, want at most %v", what, got, most)
	}
}

func wantAtLeast[T cmp.Ordered](t *testing.T, what string, got, least T) {
	t.Helper()
	if got < least {
		t.Fatalf("%s: got %v, want at least %v", what, got, least)
	}
}

// record is a list that goroutines add to.
type record[T any] struct {
	mu    sync.Mutex
	items []T
}

func (r *record[T]) add(item T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = append(r.items, item)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.items)
}

func (r *record[T]) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.items = nil
}

// watchArrivals returns a wait until n of the sockets that d has made have something to read, or are closed.
func watchArrivals(t *testing.T, d *Dialer) (arrived func(n int)) {
	var sockets record[*net.TCPConn]
	dial := d.Next
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	d.Next = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if tcp, ok := conn.(*net.TCPConn); ok {
			sockets.add(tcp)
		}
		return conn, err
	}
	return func(n int) {
		t.Helper()
		Eventually(t, "what the server sent arrives", func() bool {
			return len(slices.DeleteFunc(sockets.all(), func(c *net.TCPConn) bool { return !HasInput(c) })) >= n
		})
	}
}

func answerStatus(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func neverAnswer(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
