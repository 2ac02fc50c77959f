package retry_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

const (
	alphabet = "abcdefghijklmnopqrstuvwxyz"
	longAgo  = "Mon, 01 Jan 1990 00:00:00 GMT"
)

// breaking cuts its whole answer after 10 bytes, and leaves the answer to a Range to rest.
func breaking(validator, value string, rest http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(validator, value)
		if r.Header.Get("Range") != "" && rest != nil {
			rest(w, r)
			return
		}
		w.Header().Set("Content-Length", "26")
		Cut(w, alphabet[:10])
	}
}

// slice answers 206 with this Content-Range and text, and any further headers.
func slice(contentRange, text string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Range", contentRange)
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(206)
		Flush(w, text)
	}
}

func TestABrokenBodyHealsWithoutTheCallerNoticing(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		if p, ok := r.Next.(*pool.Transport); ok {
			p.MaxConnections = 1
		}
		for validator, value := range map[string]string{"ETag": `"v1"`, "Last-Modified": longAgo} {
			server := Start(t, proto, breaking(validator, value, func(w http.ResponseWriter, req *http.Request) {
				if req.Header.Get("If-Range") != value || req.Header.Get("Token") != "t" {
					t.Errorf("resumed with %v", req.Header)
				}
				if req.Header.Get("Range") == "bytes=10-" {
					slice("BYTES  10-14 / 26", alphabet[10:15])(w, req)
				} else {
					slice("bytes 15-25/26", alphabet[15:])(w, req)
				}
			}))
			Want(t, 200, alphabet)(r.RoundTrip(Get(t.Context(), server.URL, "Token", "t")))
		}
		Equal(t, "stats", r.Stats(), retry.Stats{Retries: 4, Resumes: 4})
	})
}

func TestWhereSplicingIsNotProvablyRightTheCallerGetsTheReadError(t *testing.T) {
	right := slice("bytes 10-25/26", alphabet[10:])
	tagged := func(rest http.HandlerFunc) http.HandlerFunc { return breaking("ETag", `"v1"`, rest) }
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		requests int
	}{
		"no validator": {breaking("X", "y", right), 1},
		"a weak ETag":  {breaking("ETag", `W/"v1"`, right), 1},
		"a fresh date": {func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", longAgo)
			breaking("Last-Modified", longAgo, right)(w, r)
		}, 1},
		"decompressed": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			_, _ = io.WriteString(zipped, alphabet[:10])
			_ = zipped.Flush()
			Cut(w, "")
		}, 1},
		"a whole 200":      {tagged(Say(alphabet)), 2},
		"another start":    {tagged(slice("bytes 9-25/26", alphabet[9:])), 2},
		"another total":    {tagged(slice("bytes 10-25/27", alphabet[10:])), 2},
		"an unknown total": {tagged(slice("bytes 10-25/*", alphabet[10:])), 2},
		"another ETag":     {tagged(slice("bytes 10-25/26", alphabet[10:], "ETag", `"v2"`)), 2},
		"another encoding": {tagged(slice("bytes 10-25/26", alphabet[10:], "Content-Encoding", "br")), 2},
		"another date":     {breaking("Last-Modified", longAgo, slice("bytes 10-25/26", alphabet[10:], "Last-Modified", "Tue, 02 Jan 1990 00:00:00 GMT")), 2},
		"always 503":       {tagged(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) }), 3},
	} {
		server := Start(t, Plain, c.handler)
		text, err := Text(quick(t, pool.New()).RoundTrip(Get(t.Context(), server.URL)))
		WantIs(t, err, io.ErrUnexpectedEOF)
		Equal(t, name, fmt.Sprint(text, server.Requests()), fmt.Sprint(alphabet[:10], c.requests))
	}
}

func TestOnlyAPlainGETIsResumed(t *testing.T) {
	server, r := Start(t, Plain, breaking("ETag", `"v1"`, nil)), quick(t, pool.New())
	for _, req := range []*http.Request{
		Get(retry.Disable(t.Context()), server.URL), Get(t.Context(), server.URL, "Range", "bytes=0-"), NewRequest(t.Context(), "PUT", server.URL, nil),
	} {
		_, err := Text(r.RoundTrip(req))
		WantIs(t, err, io.ErrUnexpectedEOF)
	}
	Equal(t, "requests", server.Requests(), 3)
}

func TestResumingSpendsTheSameRetries(t *testing.T) {
	var count int
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		if count++; count == 1 {
			w.WriteHeader(503)
			return
		}
		breaking("ETag", `"v1"`, slice("bytes 10-25/26", "k"))(w, r)
	})
	text, err := Text(quick(t, pool.New()).RoundTrip(Get(t.Context(), server.URL)))
	WantIs(t, err, io.ErrUnexpectedEOF)
	Equal(t, "text, requests", fmt.Sprint(text, server.Requests()), alphabet[:11]+"3")
}

func TestARangeThatRunsOverIsAnError(t *testing.T) {
	server := Start(t, Plain, breaking("ETag", `"v1"`, slice("bytes 10-25/26", alphabet)))
	text, err := Text(quick(t, pool.New()).RoundTrip(Get(t.Context(), server.URL)))
	WantError(t, err, "longer than its Content-Range")
	Equal(t, "a prefix", strings.HasPrefix(alphabet, text), true)
}

func TestCloseEndsAResumption(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := retry.New(InMemory(t, breaking("ETag", `"v1"`, nil)))
		resp := Open(t)(r.RoundTrip(Get(t.Context(), "http://a")))
		began := time.Now()
		time.AfterFunc(time.Millisecond, func() { _ = resp.Body.Close() })
		_, err := io.ReadAll(resp.Body)
		WantError(t, err, "closed")
		Equal(t, "time", time.Since(began), time.Millisecond)
	})
}
