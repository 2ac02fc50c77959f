package capped_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/steady/steady/capped"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// eachNext runs test with a cap of 100 bytes, over the pool and over net/http.
func eachNext(t *testing.T, handler http.HandlerFunc, test func(t *testing.T, c *capped.Transport, url string)) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, handler)
		for _, next := range []http.RoundTripper{pool.From(Base()), Base()} {
			c := &capped.Transport{Next: next, MaxBody: 100}
			test(t, c, server.URL)
			c.CloseIdleConnections()
		}
	})
}

// sized answers with as many bytes as the query says.
func sized(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.URL.RawQuery)
	var out io.Writer = w
	switch r.URL.Path {
	case "/length":
		w.Header().Set("Content-Length", r.URL.RawQuery)
	case "/events":
		w.Header().Set("Content-Type", "Text/Event-Stream; charset=utf-8")
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		out = zipped
	default:
		Flush(w, "")
	}
	if r.Method != http.MethodHead {
		_, _ = io.CopyN(out, Endless('x'), int64(size))
	}
}

func TestTheDefaultCapIs64MiB(t *testing.T) {
	c := capped.New(RoundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{ContentLength: -1, Body: io.NopCloser(Endless('x'))}, nil
	}))
	n, err := io.Copy(io.Discard, Open(t)(c.RoundTrip(Get(t.Context(), "http://a"))).Body)
	WantIs(t, err, capped.ErrBodyTooLarge)
	Equal(t, "bytes", n, 64<<20)
}

func TestABodyOfTheCapPassesAndOneByteMoreIsAnError(t *testing.T) {
	eachNext(t, sized, func(t *testing.T, c *capped.Transport, url string) {
		for path, delivered := range map[string]int{"/length": 0, "/chunked": 100, "/gzip": 100} {
			Want(t, 200, strings.Repeat("x", 100))(c.RoundTrip(Get(t.Context(), url+path+"?100")))
			for _, size := range []string{"?101", "?20000"} {
				resp := Open(t)(c.RoundTrip(Get(t.Context(), url+path+size)))
				data, err := io.ReadAll(resp.Body)
				WantIs(t, err, capped.ErrBodyTooLarge)
				Equal(t, "bytes before the error", len(data), delivered)
				_, err = resp.Body.Read(make([]byte, 1))
				WantIs(t, err, capped.ErrBodyTooLarge)
			}
		}
	})
}

func TestHEADOfAHugeObjectAndA304Pass(t *testing.T) {
	eachNext(t, sized, func(t *testing.T, c *capped.Transport, url string) {
		Want(t, 200, "")(c.RoundTrip(NewRequest(t.Context(), "HEAD", url+"/length?999999999", nil)))
	})
	c := &capped.Transport{MaxBody: 1, Next: RoundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 304, ContentLength: 999, Body: io.NopCloser(strings.NewReader(""))}, nil
	})}
	Want(t, 304, "")(c.RoundTrip(Get(t.Context(), "http://a")))
}

func TestWithLimitOverridesAndOnlyItCapsEventStreams(t *testing.T) {
	eachNext(t, sized, func(t *testing.T, c *capped.Transport, url string) {
		ctx := t.Context()
		events := func(ctx context.Context, path string) *http.Request {
			return Get(ctx, url+path+"?200", "Accept", "application/json, text/event-stream;q=0.9")
		}
		for name, want := range map[string]struct {
			req    *http.Request
			passes bool
		}{
			"raised":               {Get(capped.WithLimit(ctx, math.MaxInt64), url+"?200"), true},
			"lifted":               {Get(capped.WithLimit(ctx, 0), url+"?200"), true},
			"lowered":              {Get(capped.WithLimit(ctx, 5), url+"?6"), false},
			"events, asked for":    {events(ctx, "/events"), true},
			"events, with a limit": {events(capped.WithLimit(ctx, 150), "/events"), false},
			"events, unasked":      {Get(ctx, url+"/events?200"), false},
			"asked, but no events": {events(ctx, "/length"), false},
		} {
			_, err := Text(c.RoundTrip(want.req))
			Equal(t, name, []bool{err == nil, errors.Is(err, capped.ErrBodyTooLarge)}, []bool{want.passes, !want.passes})
		}
	})
}

func TestAnUpgradedBodyIsAStreamAndStaysWritable(t *testing.T) {
	for limit, want := range map[int64]error{0: nil, 2: capped.ErrBodyTooLarge} {
		conn := &struct {
			bytes.Buffer
			io.Closer
		}{Closer: http.NoBody}
		c := &capped.Transport{MaxBody: 1, Next: RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 101, Body: conn}, nil
		})}
		ctx := t.Context()
		if limit > 0 {
			ctx = capped.WithLimit(ctx, limit)
		}
		resp := Open(t)(c.RoundTrip(Get(ctx, "http://a")))
		w, _ := resp.Body.(io.Writer)
		_, _ = io.WriteString(w, "ping")
		_, err := Text(resp, nil)
		WantIs(t, err, want)
	}
}

func TestAnOversizedBodyFreesItsSlotWithoutClose(t *testing.T) {
	p := pool.New()
	c := &capped.Transport{Next: p, MaxBody: 1}
	_, err := io.ReadAll(Open(t)(c.RoundTrip(Get(t.Context(), Start(t, Plain, Hang).URL))).Body)
	WantIs(t, err, capped.ErrBodyTooLarge)
	Equal(t, "open", p.Stats().Open, 0)
}

func TestANegativeCapIsRefused(t *testing.T) {
	body := &Body{Reader: strings.NewReader("x")}
	_, err := (&capped.Transport{MaxBody: -1}).RoundTrip(NewRequest(t.Context(), "POST", "http://127.0.0.1:1", body))
	WantError(t, err, "negative")
	Equal(t, "closes", body.Closes.Load(), 1)
}

func TestReadAllNeverTruncatesSilently(t *testing.T) {
	for _, wrap := range []func(io.Reader) io.Reader{func(r io.Reader) io.Reader { return r }, iotest.OneByteReader, iotest.DataErrReader} {
		for limit, want := range map[int64]string{4: "", 5: "hello", 0: "hello", math.MaxInt64: "hello"} {
			data, err := capped.ReadAll(wrap(strings.NewReader("hello")), limit)
			Equal(t, fmt.Sprint("data at ", limit), string(data), want)
			Equal(t, "too large", errors.Is(err, capped.ErrBodyTooLarge), want == "")
		}
	}
	_, err := capped.ReadAll(Endless('x'), 1<<20)
	WantIs(t, err, capped.ErrBodyTooLarge)
	_, err = capped.ReadAll(iotest.ErrReader(io.ErrUnexpectedEOF), 5)
	WantIs(t, err, io.ErrUnexpectedEOF)
	_, err = capped.ReadAll(Endless('x'), -1)
	WantError(t, err, "negative")
}

func ExampleReadAll() {
	_, err := capped.ReadAll(strings.NewReader("eleven bytes, and more"), 11)
	fmt.Println(err, errors.Is(err, capped.ErrBodyTooLarge))
	// Output: response body exceeds cap of 11 bytes true
}
