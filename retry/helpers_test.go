package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

// quick returns a transport over next that hardly pauses.
func quick(t *testing.T, next http.RoundTripper) *retry.Transport {
	r := retry.New(next)
	r.BaseDelay = time.Microsecond
	t.Cleanup(r.CloseIdleConnections)
	return r
}

// eachNext runs test over the pool and over net/http.
func eachNext(t *testing.T, test func(*testing.T, Protocol, *retry.Transport)) {
	Each(t, func(t *testing.T, proto Protocol) {
		t.Run("pool", func(t *testing.T) { test(t, proto, quick(t, pool.From(Base()))) })
		t.Run("stock", func(t *testing.T) { test(t, proto, quick(t, Base())) })
	})
}

// failing answers with status and its headers, and records when it was asked.
type failing struct {
	status int
	header http.Header
	times  []time.Time
}

func (f *failing) RoundTrip(req *http.Request) (*http.Response, error) {
	f.times = append(f.times, time.Now())
	return &http.Response{StatusCode: f.status, Header: f.header, Body: io.NopCloser(strings.NewReader("why")), Request: req}, nil
}

func (f *failing) pauses() (pauses []time.Duration) {
	for i := 1; i < len(f.times); i++ {
		pauses = append(pauses, f.times[i].Sub(f.times[i-1]))
	}
	return pauses
}

// A fetch gets a response's body through the transport or through DoJSON.
type fetch func(*http.Request) (string, error)

type (
	builder       = func(http.RoundTripper, retry.Policy) (fetch, func() retry.Stats)
	serverBuilder = func(http.HandlerFunc, retry.Policy) (fetch, func() retry.Stats)
)

// bothWays runs test in a bubble, once for the transport and once for DoJSON.
func bothWays(t *testing.T, test func(t *testing.T, over builder)) {
	t.Run("transport", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(next http.RoundTripper, p retry.Policy) (fetch, func() retry.Stats) {
				r := &retry.Transport{Next: next, Policy: p}
				return func(req *http.Request) (string, error) { return Text(r.RoundTrip(req)) }, r.Stats
			})
		})
	})
	t.Run("DoJSON", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(next http.RoundTripper, p retry.Policy) (fetch, func() retry.Stats) {
				c := &retry.Client{HTTP: &http.Client{Transport: retry.New(next)}, Policy: p}
				return func(req *http.Request) (string, error) {
					data, err := c.DoJSON(req, 0)
					if failure, ok := errors.AsType[*retry.StatusError](err); ok {
						return string(failure.Body), nil
					}
					return string(data), err
				}, c.Stats
			})
		})
	})
}

// eachEngine runs test with a way to serve a handler in memory, for the pool and net/http on each protocol.
func eachEngine(t *testing.T, test func(t *testing.T, serve func(*testing.T, http.HandlerFunc) http.RoundTripper)) {
	for _, name := range []string{"pool http1", "pool http2", "stock http1", "stock http2"} {
		t.Run(name, func(t *testing.T) {
			test(t, func(t *testing.T, handler http.HandlerFunc) http.RoundTripper {
				base := InMemory(t, handler)
				if strings.HasSuffix(name, "http2") {
					SpeakHTTP2(base)
				}
				var next http.RoundTripper = base
				if strings.HasPrefix(name, "pool") {
					next = pool.From(base)
				}
				t.Cleanup(func() { layer.CloseIdle(next) })
				return next
			})
		})
	}
}

// everyWay is bothWays on each engine.
func everyWay(t *testing.T, test func(t *testing.T, over serverBuilder)) {
	eachEngine(t, func(t *testing.T, serve func(*testing.T, http.HandlerFunc) http.RoundTripper) {
		bothWays(t, func(t *testing.T, over builder) {
			test(t, func(h http.HandlerFunc, p retry.Policy) (fetch, func() retry.Stats) { return over(serve(t, h), p) })
		})
	})
}

// inTurn hands each request to the next handler, and any more to the last.
func inTurn(count *atomic.Int32, handlers ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(count.Add(1)), len(handlers))-1](w, r)
	}
}

// silent reads a request, and never answers.
func silent(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func echo(w http.ResponseWriter, r *http.Request) {
	data, _ := io.ReadAll(r.Body)
	_, _ = w.Write(data)
}

func wantText(t *testing.T, want string) func(string, error) {
	return func(got string, err error) {
		t.Helper()
		WantIs(t, err, nil)
		Equal(t, "body", got, want)
	}
}

// A step is what one attempt meets: after a while a status, or for 0 a broken connection.
type step struct {
	after  time.Duration
	status int
	header http.Header
}

// scripted answers each attempt with the next step, and the attempt's number as the body.
type scripted struct {
	steps []step
	deaf  bool // to the context

	mu       sync.Mutex
	requests []*http.Request
	bodies   []*Body
}

func (s *scripted) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.requests = append(s.requests, req)
	number := len(s.requests)
	s.mu.Unlock()
	step, ctx := s.steps[min(number, len(s.steps))-1], req.Context()
	layer.SettingsOf(req).Attempt.SetReport(layer.Report{Address: fmt.Sprint("replica", number)})
	if s.deaf {
		ctx = context.Background()
	}
	if step.after > 0 {
		layer.Wait(ctx, nil, step.after)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case step.status == 0:
		return nil, io.ErrUnexpectedEOF
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	body := &Body{Reader: strings.NewReader(fmt.Sprint(number))}
	s.bodies = append(s.bodies, body)
	return &http.Response{StatusCode: step.status, Header: step.header.Clone(), Body: body, Request: req}, nil
}

func (s *scripted) wantAllClosed(t *testing.T) {
	t.Helper()
	time.Sleep(24 * time.Hour)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, body := range s.bodies {
		Equal(t, fmt.Sprint("body ", i, " is closed"), body.Closes.Load() > 0, true)
	}
	for i, req := range s.requests {
		Equal(t, fmt.Sprint("context ", i, " is let go"), req.Context().Err() != nil || req.Context().Done() == t.Context().Done(), true)
	}
}
