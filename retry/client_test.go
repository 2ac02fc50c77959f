package retry_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/steady/steady/capped"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

// quickClient sits on a retrying transport, which must make no retries of its own.
func quickClient(t *testing.T) *retry.Client {
	c := retry.NewClient(&http.Client{Transport: quick(t, pool.From(Base()))})
	c.BaseDelay = time.Microsecond
	return c
}

func TestNewClientHasTheDefaults(t *testing.T) {
	c := retry.NewClient(nil)
	Equal(t, "default client", c.HTTP == http.DefaultClient, true)
	Equal(t, "policy", c.Policy, retry.Policy{MaxRetries: 2, BaseDelay: 500 * time.Millisecond, MaxDelay: 5 * time.Second, Jitter: 0.5})
}

func TestDoJSONRetriesAStatusAndABodyThatBreaks(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		var count atomic.Int32
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			switch count.Add(1) {
			case 1:
				http.SetCookie(w, &http.Cookie{Name: "a", Value: "b"})
				w.WriteHeader(503)
			case 2:
				Cut(w, `{"cook`)
			default:
				fmt.Fprintf(w, "not parsed: %s", r.Header.Get("Cookie"))
			}
		})
		c, req := quickClient(t), Get(t.Context(), server.URL)
		c.HTTP.Jar, _ = cookiejar.New(nil)
		data, err := c.DoJSON(req, 100)
		WantIs(t, err, nil)
		Equal(t, "body", string(data), "not parsed: a=b")
		Equal(t, "the caller's header", req.Header, http.Header{})
	})
}

func TestDoJSONRequires2xxAndDoesNotMultiplyAttempts(t *testing.T) {
	for status, attempts := range map[int]int{404: 1, 503: 3} {
		server := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "secret", status) })
		_, err := quickClient(t).DoJSON(Get(t.Context(), server.URL+"/path?secret"), 100)
		failure, _ := errors.AsType[*retry.StatusError](err)
		Equal(t, "status, body", fmt.Sprint(failure.StatusCode, string(failure.Body)), fmt.Sprint(status, "secret\n"))
		Equal(t, "message", err.Error(), fmt.Sprintf("GET %s/path: status %d %s", server.URL, status, http.StatusText(status)))
		Equal(t, "attempts", server.Requests(), attempts)
	}
}

func TestDoJSONNeverRetriesABodyThatIsTooLarge(t *testing.T) {
	for _, handler := range []http.HandlerFunc{Say("12345"), Hang} {
		server, c := Start(t, Plain, handler), quickClient(t)
		c.ShouldRetry = func(_ *http.Request, _ *http.Response, err error, _ bool) bool { return err != nil }
		_, err := c.DoJSON(Get(t.Context(), server.URL), 4)
		WantIs(t, err, capped.ErrBodyTooLarge)
		Equal(t, "attempts", server.Requests(), 1)
	}
}

func TestDoJSONDoesNotRepeatAPOSTThatWasAccepted(t *testing.T) {
	gone := Start(t, Plain, Say(""))
	gone.Close()
	for name, handler := range map[string]http.HandlerFunc{
		"303, then 429": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/result")
			w.WriteHeader(map[string]int{"POST": 303, "GET": 429}[r.Method])
		},
		"303, then no connection": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, gone.URL, http.StatusSeeOther) },
		"a body that breaks":      func(w http.ResponseWriter, _ *http.Request) { Cut(w, "{") },
	} {
		c := quickClient(t)
		_, err := c.DoJSON(Post(t.Context(), Start(t, Plain, handler).URL, "pay"), 0)
		Equal(t, name, []bool{err != nil, c.Stats().Retries == 0}, []bool{true, true})
	}
}

func TestDoJSONsErrorsAndLogsHoldNoQuery(t *testing.T) {
	gone := Start(t, Plain, Say(""))
	gone.Close()
	for _, location := range []string{gone.URL + "/?secret", "http://[::1/?secret", "/loop?secret"} {
		server := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(302)
		})
		c, logged := quickClient(t), new(Log)
		c.Logger = slog.New(slog.NewTextHandler(logged, nil))
		_, err := c.DoJSON(Get(t.Context(), server.URL+"?secret"), 0)
		text := err.Error() + logged.String()
		Equal(t, text, strings.Count(text, "secret"), 0)
	}
}

// claiming answers 200 with this length, whatever body holds.
func claiming(length int64, body io.Reader) *retry.Client {
	return &retry.Client{HTTP: &http.Client{Transport: RoundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, ContentLength: length, Body: io.NopCloser(body)}, nil
	})}}
}

func TestDoJSONReturnsEveryByteWithinTheCapWhateverTheLengthSays(t *testing.T) {
	data := make([]byte, 9<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, size := range []int64{2, 4096, 2<<20 + 1, 9 << 20} {
		for _, length := range []int64{-1, 1, size - 1, size} {
			for _, shape := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.DataErrReader} {
				for maxBody, want := range map[int64]error{0: nil, size: nil, math.MaxInt64: nil, size - 1: capped.ErrBodyTooLarge} {
					got, err := claiming(length, shape(bytes.NewReader(data[:size]))).DoJSON(Get(t.Context(), "http://a"), maxBody)
					WantIs(t, err, want)
					Equal(t, fmt.Sprint(size, length, maxBody), bytes.Equal(got, data[:size]), want == nil)
				}
			}
		}
	}
}

func TestDoJSONAllocatesForWhatArrivesAndNotForAClaim(t *testing.T) {
	const mebibyte = 1 << 20
	for _, c := range []struct{ length, sent, most int64 }{
		{mebibyte, mebibyte, 1.25 * mebibyte}, {1 << 30, 10, 3 * mebibyte}, {math.MaxInt64, 3 * mebibyte, 16 * mebibyte},
	} {
		var before, after runtime.MemStats
		client := claiming(c.length, io.LimitReader(Endless('x'), c.sent))
		runtime.ReadMemStats(&before)
		_, err := client.DoJSON(Get(t.Context(), "http://a"), 0)
		runtime.ReadMemStats(&after)
		WantIs(t, err, nil)
		allocated := int64(after.TotalAlloc - before.TotalAlloc)
		Equal(t, fmt.Sprint(c, allocated), allocated <= c.most, true)
	}
}

func TestDoJSONDoesNotHoldAHEADsLengthAgainstTheCap(t *testing.T) {
	data, err := claiming(1<<40, http.NoBody).DoJSON(NewRequest(t.Context(), "HEAD", "http://a", nil), 10)
	wantText(t, "")(string(data), err)
}
