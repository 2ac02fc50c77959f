package retry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

func TestOnlyPassingStatusesAreRetriedTwiceAndTheLastResponseIsReadable(t *testing.T) {
	for status, attempts := range map[int]int{429: 3, 500: 3, 502: 3, 503: 3, 504: 3, 200: 1, 404: 1, 408: 1, 501: 1} {
		next := &failing{status: status}
		req := Get(t.Context(), "http://a")
		resp := Want(t, status, "why")(quick(t, next).RoundTrip(req))
		Equal(t, fmt.Sprint("attempts at ", status), len(next.times), attempts)
		Equal(t, "the response names the caller's request", resp.Request == req, true)
	}
}

func TestPausesDoubleUpToMaxDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := &failing{status: 503}
		r := retry.New(next)
		r.MaxRetries, r.Jitter, r.DisableBudget = 80, 0, true
		Want(t, 503, "why")(r.RoundTrip(Get(t.Context(), "http://a")))
		const s = time.Second
		Equal(t, "first pauses", next.pauses()[:6], []time.Duration{s / 2, s, 2 * s, 4 * s, 5 * s, 5 * s})
		Equal(t, "last pause", next.pauses()[79], 5*s)
	})
}

func TestHalfOfAPauseIsRandom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shortest, longest := time.Hour, time.Duration(0)
		for range 200 {
			next := &failing{status: 503}
			Want(t, 503, "why")(retry.New(next).RoundTrip(Get(t.Context(), "http://a")))
			shortest, longest = min(shortest, next.pauses()[0]), max(longest, next.pauses()[0])
		}
		const ms = time.Millisecond
		Equal(t, fmt.Sprint(shortest, longest), 250*ms <= shortest && shortest < 300*ms && 450*ms < longest && longest <= 500*ms, true)
	})
}

func TestRetryAfterInEverySpelling(t *testing.T) {
	const backoff, gaveUp = 100 * time.Millisecond, time.Duration(-1)
	for text, want := range map[string]time.Duration{ // A bubble's clock starts at 2000-01-01.
		"2": 2 * time.Second, " 02 ": 2 * time.Second, "0.5": time.Second / 2, "5": 5 * time.Second,
		"Sat, 01 Jan 2000 00:00:03 GMT": 3 * time.Second, "Saturday, 01-Jan-00 00:00:03 GMT": 3 * time.Second,
		"Sat Jan  1 00:00:03 2000": 3 * time.Second, "sat,  1 jan 2000 00:00:03 utc": 3 * time.Second,
		"Sat, 01 Jan 2000 01:00:03 +0100": 3 * time.Second, "Fri, 31 Dec 1999 23:00:00 GMT": backoff,
		"0": backoff, "-1": backoff, "NaN": backoff, "Inf": backoff, "1e9": backoff, "1.2.3": backoff, "": backoff, "soon": backoff,
		"6": gaveUp, strings.Repeat("9", 30): gaveUp, strings.Repeat("9", 400): gaveUp, "Fri, 31 Dec 9999 23:00:00 GMT": gaveUp,
	} {
		for _, clamp := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				next := &failing{status: 429, header: http.Header{"Retry-After": {text}}}
				r := retry.New(next)
				r.MaxRetries, r.BaseDelay, r.Jitter, r.ClampRetryAfter = 1, backoff, 0, clamp
				Want(t, 429, "why")(r.RoundTrip(Get(t.Context(), "http://a")))
				pauses := []time.Duration{want}
				if want == gaveUp {
					pauses = map[bool][]time.Duration{true: {5 * time.Second}}[clamp]
				}
				Equal(t, text, next.pauses(), pauses)
			})
		}
	}
}

func TestARetryAfterDateIsMeasuredOnTheServersClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := &failing{status: 503, header: http.Header{"Date": {"Mon, 01 Jan 1990 00:00:00 GMT"}, "Retry-After": {"Mon, 01 Jan 1990 00:00:04 GMT"}}}
		Want(t, 503, "why")(retry.New(next).RoundTrip(Get(t.Context(), "http://a")))
		Equal(t, "pauses", next.pauses(), []time.Duration{4 * time.Second, 4 * time.Second})
	})
}

func TestNoPauseOutlastsTheDeadlineAndTheCallerGetsWhatProvokedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		Want(t, 503, "why")(retry.New(&failing{status: 503, header: http.Header{"Retry-After": {"2"}}}).RoundTrip(Get(ctx, "http://a")))
		r := retry.New(RoundTripFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }))
		r.BaseDelay, r.Jitter = time.Second, 0
		_, err := r.RoundTrip(Get(ctx, "http://a"))
		WantIs(t, err, io.ErrUnexpectedEOF)
		Equal(t, "time", time.Since(began), 2*time.Second)
	})
}

func TestCancellationEndsAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next, cause := &failing{status: 503}, errors.New("enough")
		ctx, cancel := context.WithCancelCause(t.Context())
		began := time.Now()
		time.AfterFunc(time.Millisecond, func() { cancel(cause) })
		_, err := retry.New(next).RoundTrip(Get(ctx, "http://a"))
		WantIs(t, err, cause)
		// The pause does not fit in the client's Timeout, so the 503 comes at once.
		Want(t, 503, "why")((&http.Client{Transport: retry.New(next), Timeout: time.Millisecond}).Get("http://a"))
		Equal(t, "time", time.Since(began), time.Millisecond)
	})
}

func TestARequestThatMayHaveBeenActedOnIsRepeatedOnlyIfThatIsSafe(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		r.DisableBudget = true
		server := Start(t, proto, func(w http.ResponseWriter, req *http.Request) {
			if body, _ := io.ReadAll(req.Body); string(body) != "data" {
				t.Errorf("the server got the body %q", body)
			}
			w.WriteHeader(map[string]int{"": 503, "busy": 429}[req.URL.RawQuery])
		})
		ctx, url := t.Context(), server.URL
		for name, c := range map[string]struct {
			req      *http.Request
			attempts int
		}{
			"POST":                   {Post(ctx, url, "data"), 1},
			"PATCH":                  {NewRequest(ctx, "PATCH", url, strings.NewReader("data")), 1},
			"POST with an empty key": {Post(ctx, url, "data", "Idempotency-Key", ""), 1},
			"POST with a key":        {Post(ctx, url, "data", "idempotency-key", "7"), 3},
			"POST, vouched for":      {Post(retry.Idempotent(ctx), url, "data"), 3},
			"POST, refused":          {Post(ctx, url+"?busy", "data"), 3},
			"PUT":                    {NewRequest(ctx, "PUT", url, strings.NewReader("data")), 3},
			"PUT, one-shot":          {NewRequest(ctx, "PUT", url, &Body{Reader: strings.NewReader("data")}), 1},
			"PUT, disabled":          {NewRequest(retry.Disable(ctx), "PUT", url, strings.NewReader("data")), 1},
			"an SDK that retries":    {Post(ctx, url+"?busy", "data", "Amz-Sdk-Request", "attempt=1; max=10"), 1},
			"an SDK that does not":   {Post(ctx, url+"?busy", "data", "Amz-Sdk-Request", "attempt=1; max=1"), 3},
		} {
			before := server.Requests()
			_, err := Text(r.RoundTrip(c.req))
			WantIs(t, err, nil)
			Equal(t, name, server.Requests()-before, c.attempts)
		}
	})
}

func TestANetworkFailureIsRetriedForAGETButNotForAPOSTThatLeft(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		server := Start(t, proto, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		_, getErr := r.RoundTrip(Get(t.Context(), server.URL))
		_, postErr := r.RoundTrip(Post(t.Context(), server.URL, "pay"))
		Equal(t, "both failed", getErr != nil && postErr != nil, true)
		Equal(t, "requests", server.Requests(), 3+1)
	})
}

func TestAPOSTThatNeverLeftIsRetried(t *testing.T) {
	server := Start(t, TLS, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	hangsUp := strings.TrimPrefix(Script(t, Plain, func(*Conn) {}).URL, "http://")
	var dials atomic.Int32
	base := Base()
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		switch dials.Add(1) {
		case 1:
			return nil, errors.New("a dialer's own error")
		case 2:
			address = hangsUp
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	Want(t, 200, "pay")(quick(t, pool.From(base)).RoundTrip(Post(t.Context(), server.URL, "pay")))
}

func TestAPOSTWhoseStreamWasRefusedIsRetried(t *testing.T) {
	r := quick(t, pool.From(Base()))
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2()
		for stream, body := f.Request(); stream != 0; stream, body = f.Request() {
			if r.Stats().Retries == 0 { // The pool's own resends are refused too.
				_ = f.WriteRSTStream(stream, http2.ErrCodeRefusedStream)
			} else {
				f.OK(stream, body)
			}
		}
	})
	Want(t, 200, "pay")(r.RoundTrip(Post(t.Context(), server.URL, "pay")))
}

func TestTheLastErrorKeepsItsType(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		server := Start(t, proto, Say(""))
		server.Close()
		_, err := r.RoundTrip(Post(t.Context(), server.URL, "x"))
		Equal(t, "type", fmt.Sprintf("%T", err), "*net.OpError")
		Equal(t, "retries", r.Stats().Retries, 2)
	})
}

func TestWhatNoRetryMendsGetsOneAttempt(t *testing.T) {
	secure, plain := Start(t, TLS, Say("")), Start(t, Plain, Hang)
	picky := Script(t, Plain, func(c *Conn) {
		config := ServerTLS()
		config.ClientAuth, config.MaxVersion = tls.RequireAnyClientCert, tls.VersionTLS12
		_ = tls.Server(c.Raw, config).Handshake()
	})
	full := pool.New()
	full.MaxConnections, full.MaxWait = 1, time.Millisecond
	Open(t)(full.RoundTrip(Get(t.Context(), plain.URL)))
	for phrase, c := range map[string]struct {
		nexts []http.RoundTripper
		req   *http.Request
	}{
		"certificate":          {[]http.RoundTripper{pool.New(), new(http.Transport)}, Get(t.Context(), secure.URL)},
		"remote error: tls":    {[]http.RoundTripper{pool.From(Base()), Base()}, Get(t.Context(), strings.Replace(picky.URL, "http", "https", 1))},
		"invalid header field": {[]http.RoundTripper{pool.New(), Base()}, Get(t.Context(), plain.URL, "A", "b\nc")},
		"still in use":         {[]http.RoundTripper{full}, Get(t.Context(), plain.URL)},
	} {
		for _, next := range c.nexts {
			r := quick(t, next)
			_, err := r.RoundTrip(c.req)
			WantError(t, err, phrase)
			Equal(t, phrase, r.Stats(), retry.Stats{})
		}
	}
}

func TestTheDrainBeforeAPauseIsBoundedInBytesAndTime(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		var count atomic.Int32
		server := Start(t, proto, func(w http.ResponseWriter, req *http.Request) {
			switch count.Add(1) {
			case 1:
				w.WriteHeader(503)
				_, _ = io.Copy(w, Endless('x'))
			case 2:
				w.WriteHeader(503)
				Hang(w, req)
			}
		})
		Want(t, 200, "")(r.RoundTrip(Get(t.Context(), server.URL)))
	})
}

// slowSource is a body whose Read and Close take their time.
type slowSource struct{ reading, closed *atomic.Bool }

func (s slowSource) Read([]byte) (int, error) {
	s.reading.Store(true)
	defer s.reading.Store(false)
	time.Sleep(time.Minute)
	return 0, io.EOF
}

func (s slowSource) Close() error {
	s.closed.Store(true)
	return nil
}

func TestGetBodyIsCalledOnlyOnceTheOldBodyIsClosedAndNoLongerRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := slowSource{new(atomic.Bool), new(atomic.Bool)}
		r := quick(t, RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			go req.Body.Read(make([]byte, 1)) //nolint:errcheck // The upload outlives its attempt.
			synctest.Wait()
			return nil, io.ErrUnexpectedEOF
		}))
		req, gone := NewRequest(t.Context(), "PUT", "http://a", source), errors.New("gone")
		req.GetBody = func() (io.ReadCloser, error) {
			Equal(t, "reading, closed", []bool{source.reading.Load(), source.closed.Load()}, []bool{false, true})
			return nil, gone
		}
		_, err := r.RoundTrip(req)
		WantIs(t, err, gone)
	})
}

func TestAGetBodyThatRewindsItsReaderDoesNotDisturbAnOldAttempt(t *testing.T) {
	var bodies []io.Reader
	r := quick(t, RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		bodies = append(bodies, req.Body)
		return nil, io.ErrUnexpectedEOF
	}))
	source := strings.NewReader("data")
	req := NewRequest(t.Context(), "PUT", "http://a", source)
	req.GetBody = func() (io.ReadCloser, error) {
		_, err := source.Seek(0, io.SeekStart)
		return io.NopCloser(source), err
	}
	_, _ = r.RoundTrip(req)
	all, _ := io.ReadAll(io.MultiReader(bodies...))
	Equal(t, "bodies", string(all), "datadatadata")
}

func TestStackedTransportsDoNotMultiplyAttempts(t *testing.T) {
	next := &failing{status: 503}
	Want(t, 503, "why")(quick(t, quick(t, next)).RoundTrip(Get(t.Context(), "http://a")))
	Equal(t, "attempts", len(next.times), 3)
}

func TestTheHookWidensAndNarrowsButCannotRepeatAnUnsafeRequest(t *testing.T) {
	for _, c := range []struct {
		method           string
		status, attempts int
	}{{"GET", 409, 3}, {"GET", 500, 1}, {"GET", 503, 3}, {"POST", 409, 1}} {
		next := &failing{status: c.status}
		r := quick(t, next)
		r.ShouldRetry = func(_ *http.Request, resp *http.Response, _ error, verdict bool) bool {
			return verdict && resp.StatusCode != 500 || resp.StatusCode == 409
		}
		Want(t, c.status, "why")(r.RoundTrip(NewRequest(t.Context(), c.method, "http://a", nil)))
		Equal(t, fmt.Sprint(c), len(next.times), c.attempts)
	}
}

func TestRetriesAreLoggedWithoutSecretsAndTracked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log := retry.New(&failing{status: 503}), new(Log)
		r.Jitter, r.Logger = 0, slog.New(slog.NewTextHandler(log, nil))
		ctx, tracker := retry.Track(t.Context())
		Want(t, 503, "why")(r.RoundTrip(Get(ctx, "http://user:secret@a/secret?secret")))
		Equal(t, "attempts", tracker.Attempts(), 3)
		Equal(t, "paused", tracker.Paused(), 1500*time.Millisecond)
		Equal(t, log.String(), strings.Contains(log.String(), "method=GET origin=http://a:80 attempt=2 pause=1s status=503\n"), true)
		Equal(t, "secrets", strings.Count(log.String(), "secret"), 0)
	})
}

func TestASenselessPolicyIsRefused(t *testing.T) {
	for phrase, policy := range map[string]retry.Policy{
		"MaxRetries": {MaxRetries: -1}, "BaseDelay": {BaseDelay: -1}, "MaxDelay": {MaxDelay: -1}, "Jitter of 2": {Jitter: 2}, "Jitter of NaN": {Jitter: math.NaN()},
		"AttemptTimeout": {AttemptTimeout: -1}, "StallTimeout": {StallTimeout: -1}, "HedgeAfter": {HedgeAfter: -1},
	} {
		body := &Body{Reader: strings.NewReader("x")}
		_, err := (&retry.Transport{Policy: policy}).RoundTrip(NewRequest(t.Context(), "PUT", "http://127.0.0.1:1", body))
		WantError(t, err, phrase)
		_, err = (&retry.Client{Policy: policy}).DoJSON(NewRequest(t.Context(), "PUT", "http://127.0.0.1:1", body), 0)
		WantError(t, err, phrase)
		Equal(t, "closes", body.Closes.Load(), 2)
	}
}

func TestAProxysRefusalIsRetriedOnlyIfItMayPass(t *testing.T) {
	for status, attempts := range map[int]int{407: 1, 503: 3} {
		proxy := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		base := Base()
		base.Proxy = http.ProxyURL(Get(t.Context(), proxy.URL).URL)
		_, err := quick(t, pool.From(base)).RoundTrip(Post(t.Context(), "https://example.com", "x"))
		WantError(t, err, http.StatusText(status))
		Equal(t, "attempts", proxy.Requests(), attempts)
	}
}

func TestABodysOwnDialErrorDoesNotProveThatItsPOSTNeverLeft(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		body, w := io.Pipe()
		upstream := &net.OpError{Op: "dial", Err: errors.New("refused")}
		server := Start(t, proto, func(_ http.ResponseWriter, req *http.Request) {
			w.CloseWithError(upstream)
			_, _ = io.Copy(io.Discard, req.Body)
		})
		req := NewRequest(t.Context(), "POST", server.URL, body)
		req.GetBody = Post(t.Context(), server.URL, "again").GetBody
		_, err := r.RoundTrip(req)
		WantIs(t, err, upstream)
		Equal(t, "requests", server.Requests(), 1)
	})
}

func TestAPOSTIsNotRepeatedWhenNextFollowedARedirectItself(t *testing.T) {
	gone := Start(t, Plain, Say(""))
	gone.Close()
	for _, location := range []string{"/receipt", gone.URL} {
		server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(map[string]int{"POST": 303, "GET": 429}[r.Method])
		})
		r := quick(t, RoundTripFunc((&http.Client{Transport: Base()}).Do))
		_, _ = Text(r.RoundTrip(Post(t.Context(), server.URL, "pay")))
		Equal(t, "retries", r.Stats().Retries, 0)
	}
}
