package retry_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/fault"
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

func TestWhereResumingIsNotProvablyRightTheCallerGetsTheReadError(t *testing.T) {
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
		count++
		if count == 1 {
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

func TestPartsAreJoinedOnlyFromOneResource(t *testing.T) {
	for name, c := range map[string]struct {
		second func(*http.Request)
		heals  bool
	}{
		"a new signature": {func(req *http.Request) { req.URL.RawQuery = "signed=anew" }, true},
		"another path":    {func(req *http.Request) { req.URL.Path = "/b" }, false},
		"another Host":    {func(req *http.Request) { req.Host = "b.example.com" }, false},
		"another server":  {func(req *http.Request) { req.URL.Host, req.Host = "b", "b" }, false},
	} {
		next := InMemory(t, breaking("ETag", `"v1"`, slice("bytes 10-25/26", alphabet[10:])))
		r := quick(t, RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			if req.Header.Get("Range") != "" {
				c.second(req)
			}
			return next.RoundTrip(req)
		}))
		text, err := Text(r.RoundTrip(Get(t.Context(), "http://a/a")))
		Equal(t, name, fmt.Sprint(text, err), map[bool]string{true: alphabet + "<nil>", false: alphabet[:10] + "unexpected EOF"}[c.heals])
	}
}

func TestAnETagProvesNothingWithinASecondOfTheFilesChange(t *testing.T) {
	for date, want := range map[string]string{longAgo: alphabet[:10], "Mon, 01 Jan 1990 00:00:02 GMT": alphabet} {
		server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", date)
			w.Header().Set("Last-Modified", longAgo)
			breaking("ETag", `"25a19080-1a"`, slice("bytes 10-25/26", alphabet[10:]))(w, r)
		})
		text, err := Text(quick(t, pool.New()).RoundTrip(Get(t.Context(), server.URL)))
		Equal(t, date, fmt.Sprint(text, err == nil), fmt.Sprint(want, want == alphabet))
	}
}

func TestWhatTheCallerDoesToTheHeaderDoesNotChangeWhatIsResumed(t *testing.T) {
	server := Start(t, Plain, breaking("ETag", `"v1"`, slice("bytes 10-25/26", alphabet[10:], "ETag", `"v2"`)))
	resp, err := quick(t, pool.New()).RoundTrip(Get(t.Context(), server.URL))
	WantIs(t, err, nil)
	resp.Header["Etag"][0] = `"v2"`
	_, err = Text(resp, nil)
	WantIs(t, err, io.ErrUnexpectedEOF)
}

// withoutCloseNotify serves the alphabet with ranges and no lengths. Its first answer stops after so many bytes.
func withoutCloseNotify(first int, requests *int) RoundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		recorder.Header().Set("ETag", `"v1"`)
		http.ServeContent(recorder, req, "", time.Time{}, strings.NewReader(alphabet))
		*requests++
		if *requests == 1 {
			recorder.Body.Truncate(first)
		}
		body := io.MultiReader(recorder.Body, iotest.ErrReader(fault.ErrNoCloseNotify))
		return &http.Response{StatusCode: recorder.Code, Header: recorder.Header(), ContentLength: -1, Body: io.NopCloser(body), Request: req}, nil
	}
}

func TestAMissingCloseNotifyCostsOneMoreRequestAndReachesTheCaller(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		var requests int
		get, _ := over(withoutCloseNotify(len(alphabet), &requests), retry.Policy{MaxRetries: 9})
		_, err := get(Get(t.Context(), "http://a"))
		WantIs(t, err, fault.ErrNoCloseNotify)
		Equal(t, "requests", requests, 2)
	})
}

func TestABodyThatWasCutWithoutCloseNotifyHealsUpToItsRangesEnd(t *testing.T) {
	var requests int
	Want(t, 200, alphabet)(quick(t, withoutCloseNotify(10, &requests)).RoundTrip(Get(t.Context(), "http://a")))
	Equal(t, "requests", requests, 2)
}

func TestABodyThatBreaksWithNoRetriesLeftSaysSo(t *testing.T) {
	server := Start(t, Plain, inTurn(new(atomic.Int32), setting(503), setting(503), breaking("ETag", `"v1"`, nil)))
	ctx, tracker := retry.Track(t.Context())
	_, err := Text(quick(t, pool.New()).RoundTrip(Get(ctx, server.URL)))
	WantIs(t, err, io.ErrUnexpectedEOF)
	WantError(t, tracker.GaveUp(), "no retries left")
}

func TestRequestCancelEndsAPauseAndAResumption(t *testing.T) {
	for _, handler := range []http.HandlerFunc{setting(503), breaking("ETag", `"v1"`, nil)} {
		synctest.Test(t, func(t *testing.T) {
			r, req, cancel := retry.New(InMemory(t, handler)), Get(t.Context(), "http://a"), make(chan struct{})
			defer r.CloseIdleConnections()
			req.Cancel = cancel //nolint:staticcheck // http.Client still sets it.
			began := time.Now()
			time.AfterFunc(time.Millisecond, func() { close(cancel) })
			_, err := Text(r.RoundTrip(req))
			WantError(t, err, "request canceled")
			Equal(t, "time", time.Since(began), time.Millisecond)
		})
	}
}

func TestWithoutADateAnETagIsJudgedByTheTimeOfItsHead(t *testing.T) {
	for age, want := range map[time.Duration]string{0: alphabet[:10], time.Minute: alphabet} {
		synctest.Test(t, func(t *testing.T) {
			modified := time.Now().Add(-age).UTC().Format(http.TimeFormat)
			r := quick(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header()["Date"] = nil
				w.Header().Set("Last-Modified", modified)
				breaking("ETag", `"v1"`, slice("bytes 10-25/26", alphabet[10:]))(w, r)
			}))
			resp, err := r.RoundTrip(Get(t.Context(), "http://a"))
			time.Sleep(time.Hour)
			text, _ := Text(resp, err)
			Equal(t, "text", text, want)
		})
	}
}
