package download_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/steady/steady/download"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// content returns size bytes that differ for each version.
func content(version byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{version}).Read(data)
	return data
}

var small, other = content(1, 1000), content(2, 1000)

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// serve answers as a good server does. tag may be "" for no validator.
func serve(data []byte, tag string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if tag != "" {
			w.Header().Set("ETag", tag)
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

// cutter breaks a response off after some bytes, or calls then if it is set.
type cutter struct {
	http.ResponseWriter
	left int
	then func()
}

func (c *cutter) Write(p []byte) (int, error) {
	c.left -= len(p)
	if c.left >= 0 {
		return c.ResponseWriter.Write(p)
	}
	Flush(c.ResponseWriter, string(p[:len(p)+c.left]))
	if c.then != nil {
		c.then()
	}
	panic(http.ErrAbortHandler)
}

func cutAfter(n int, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { next(&cutter{ResponseWriter: w, left: n}, r) }
}

func stallAfter(n int, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		next(&cutter{w, n, func() { <-r.Context().Done() }}, r)
	}
}

// withHeader has next see the request with one header changed.
func withHeader(name, value string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set(name, value)
		next(w, r)
	}
}

func status(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
	}
}

// turns gives each request to the next handler, and all later ones to the last.
type turns struct {
	mu       sync.Mutex
	handlers []http.HandlerFunc
	ranges   []string // as asked for
	times    []time.Time
}

func inTurn(handlers ...http.HandlerFunc) *turns { return &turns{handlers: handlers} }

func (s *turns) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	handler := s.handlers[min(len(s.ranges), len(s.handlers)-1)]
	s.ranges, s.times = append(s.ranges, r.Header.Get("Range")), append(s.times, time.Now())
	s.mu.Unlock()
	handler(w, r)
}

func (s *turns) asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranges
}

func retries(n int) download.Options {
	return download.Options{MaxRetries: n, BaseDelay: time.Microsecond}
}

// newDest returns the path of a file that holds "old".
func newDest(t *testing.T) string {
	t.Helper()
	dest := filepath.Join(t.TempDir(), "file")
	WantIs(t, os.WriteFile(dest, []byte("old"), 0o644), nil)
	return dest
}

// wantFolder checks dest's content, and that only the named files lie beside it.
func wantFolder(t *testing.T, dest string, want []byte, beside ...string) {
	t.Helper()
	got, err := os.ReadFile(dest)
	WantIs(t, err, nil)
	Equal(t, fmt.Sprintf("content of %d bytes is the %d wanted", len(got), len(want)), bytes.Equal(got, want), true)
	names, _ := filepath.Glob(dest + ".*")
	for i := range names {
		names[i] = names[i][len(dest):]
	}
	Equal(t, "files beside dest", names, beside)
}

// fetch downloads into a new dest, which must then hold want, or be untouched after an error.
func fetch(t *testing.T, url string, opts download.Options, want []byte) error {
	t.Helper()
	dest := newDest(t)
	n, err := download.File(t.Context(), url, dest, opts)
	if want == nil {
		Equal(t, "failed", err != nil, true)
		wantFolder(t, dest, []byte("old"))
		return err
	}
	WantIs(t, err, nil)
	Equal(t, "size", n, int64(len(want)))
	wantFolder(t, dest, want)
	return nil
}
