package testorigin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// patience is how long a test waits for something that should take no time.
const patience = 20 * time.Second

// RoundTripFunc is a RoundTripper made of a function.
type RoundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// NewRequest builds a request with headers given as names and values in turn.
func NewRequest(ctx context.Context, method, url string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header[headers[i]] = append(req.Header[headers[i]], headers[i+1])
	}
	return req
}

// Get builds a GET.
func Get(ctx context.Context, url string, headers ...string) *http.Request {
	return NewRequest(ctx, http.MethodGet, url, nil, headers...)
}

// Post builds a POST whose body can be replayed.
func Post(ctx context.Context, url, body string, headers ...string) *http.Request {
	return NewRequest(ctx, http.MethodPost, url, strings.NewReader(body), headers...)
}

// Text reads and closes the body of a call's response.
func Text(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return string(data), err
}

// Want returns a check that a call ended in this status and body.
func Want(tb testing.TB, status int, body string) func(*http.Response, error) *http.Response {
	return func(resp *http.Response, err error) *http.Response {
		tb.Helper()
		got, err := Text(resp, err)
		if err != nil {
			tb.Fatalf("want %d %.80q, got error: %v", status, body, err)
		}
		if resp.StatusCode != status || got != body {
			tb.Fatalf("want %d %.80q (%d bytes), got %d %.80q (%d bytes)", status, body, len(body), resp.StatusCode, got, len(got))
		}
		return resp
	}
}

// Open returns a check that a call ended in a response, whose body it leaves open until the test ends.
func Open(tb testing.TB) func(*http.Response, error) *http.Response {
	return func(resp *http.Response, err error) *http.Response {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(func() { _ = resp.Body.Close() })
		return resp
	}
}

// Equal fails the test unless got is want, by go-cmp.
func Equal[T any](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		tb.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// WantIs fails the test unless err matches target.
func WantIs(tb testing.TB, err, target error) {
	tb.Helper()
	if !errors.Is(err, target) {
		tb.Fatalf("want an error that is %v, got %v", target, err)
	}
}

// WantError fails the test unless err's message holds phrase.
func WantError(tb testing.TB, err error, phrase string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		tb.Fatalf("want an error with %q, got %v", phrase, err)
	}
}

// Eventually waits for something that happens on real sockets, out of synctest's sight.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("never happened: %s", what)
		}
	}
}

// Body is a one-shot request body that counts its closes, and passes them on if it can.
type Body struct {
	io.Reader
	Closes atomic.Int32
}

// Close counts.
func (b *Body) Close() error {
	b.Closes.Add(1)
	if closer, ok := b.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Endless yields its byte for ever.
type Endless byte

func (e Endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

// Log collects what a slog handler writes.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Say returns a handler that answers with text.
func Say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// Hang answers with a head and a first piece, and then holds the body open.
func Hang(w http.ResponseWriter, r *http.Request) {
	Flush(w, "start")
	<-r.Context().Done()
}

// Flush sends text at once.
func Flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

// Cut sends text and then breaks the response off.
func Cut(w http.ResponseWriter, text string) {
	Flush(w, text)
	panic(http.ErrAbortHandler)
}

// Receive returns the next value from c, and fails the test rather than wait for ever.
func Receive[T any](tb testing.TB, what string, c <-chan T) (value T) {
	tb.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		tb.Fatalf("never happened: %s", what)
	}
	return value
}

// Await blocks a server's script until c is closed or the test ends.
func Await(tb testing.TB, c <-chan struct{}) {
	select {
	case <-c:
	case <-tb.Context().Done():
	}
}
