package http2_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady/internal/conn"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// client is the Owner of one connection. When the test ends, it checks that all room came back.
type client struct {
	conn.Conn
	t    testing.TB
	base *http.Transport

	mu       sync.Mutex
	changed  sync.Cond
	requests int
	endings  []conn.Ending
	changes  int
}

func open(t testing.TB, e *engine.Engine, base *http.Transport, socket net.Conn) *client {
	c := newClient(t, base)
	c.attach(e, socket, c)
	return c
}

func (c *client) attach(e *engine.Engine, socket net.Conn, owner conn.Owner) {
	var err error
	if c.Conn, err = e.Open(c.t.Context(), conn.NewSocket(socket), owner); err != nil {
		c.t.Fatal(err)
	}
}

func newClient(t testing.TB, base *http.Transport) *client {
	c := &client{t: t, base: base}
	c.changed.L = &c.mu
	t.Cleanup(func() {
		c.Close()
		c.await(func() bool { return len(c.endings) >= c.requests })
		Equal(t, "releases", len(c.ended()), c.requests)
		Equal(t, "open bodies", c.Status().OpenBodies, 0)
	})
	return c
}

func (c *client) Release(ending conn.Ending) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endings = append(c.endings, ending)
	c.changed.Broadcast()
	return nil
}

func (c *client) Changed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes++
	c.changed.Broadcast()
}

// await returns once done, which runs under c.mu, reports true.
func (c *client) await(done func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !done() {
		c.changed.Wait()
	}
}

func (c *client) ended() []conn.Ending {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.endings)
}

func (c *client) wantReasons(want ...conn.Reason) {
	c.t.Helper()
	var got []conn.Reason
	for _, ending := range c.ended() {
		got = append(got, ending.Reason)
	}
	Equal(c.t, "reasons", got, want)
}

type result struct {
	*http.Response
	conn.Failure
}

// do sends req as the pool would.
func (c *client) do(req *http.Request) (got result) {
	var r conn.Request
	err := r.Init(req, c.base)
	defer func() { r.Replay.Finish(got.Stage != conn.NotSent) }()
	if err != nil {
		c.t.Errorf("invalid request: %v", err)
		return result{Failure: conn.Failure{Err: err}}
	}
	r.OneShot = req.Close
	c.mu.Lock()
	c.requests++
	c.mu.Unlock()
	got.Response, got.Failure = c.RoundTrip(&r, conn.Use{})
	r.Request = nil
	return got
}

func (c *client) start(req *http.Request) <-chan result {
	done := make(chan result, 1)
	go func() { done <- c.do(req) }()
	return done
}

// read returns the whole body, or as much as came before an error.
func (r result) read() (string, error) {
	if r.Err != nil {
		return "", r.Err
	}
	defer r.Body.Close()
	data, err := io.ReadAll(r.Body)
	return string(data), err
}

func (r result) want(t testing.TB, status int, body string) *http.Response {
	t.Helper()
	got, err := r.read()
	if err != nil {
		t.Fatalf("want status %d, got %v", status, err)
	}
	if r.StatusCode != status || got != body {
		t.Fatalf("got %d and %d bytes %.40q, want %d and %d bytes %.40q", r.StatusCode, len(got), got, status, len(body), body)
	}
	return r.Response
}

func (r result) wantFailure(t testing.TB, stage conn.Stage, phrase string) {
	t.Helper()
	WantError(t, r.Err, phrase)
	Equal(t, "stage", r.Stage, stage)
}

// request takes the header as names and values in turn, spelled as given.
func request(ctx context.Context, method string, body io.Reader, header ...string) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, method, "https://example.test/", body)
	for pair := range slices.Chunk(header, 2) {
		req.Header[pair[0]] = append(req.Header[pair[0]], pair[1])
	}
	return req
}

func get(t testing.TB) *http.Request { return request(t.Context(), http.MethodGet, nil) }

func post(t testing.TB, body string) *http.Request {
	return request(t.Context(), http.MethodPost, strings.NewReader(body))
}
