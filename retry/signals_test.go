package retry_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

func TestAPauseInMillisecondsGoesBeforeRetryAfterAndTheHookBeforeBoth(t *testing.T) {
	const backoff, ms = 100 * time.Millisecond, time.Millisecond
	hook := func(resp *http.Response) (time.Duration, bool) {
		pause, err := time.ParseDuration(resp.Header.Get("Reset"))
		return pause, err == nil
	}
	bothWays(t, func(t *testing.T, over builder) {
		for _, c := range []struct {
			header http.Header
			pauses []time.Duration
		}{
			{http.Header{"Retry-After-Ms": {"2000"}}, []time.Duration{2000 * ms}},
			{http.Header{"X-Ms-Retry-After-Ms": {" 250.5 "}, "Retry-After": {"1"}}, []time.Duration{250*ms + ms/2}},
			{http.Header{"Retry-After-Ms": {"0"}, "Retry-After": {"60"}}, []time.Duration{backoff}},
			{http.Header{"Retry-After-Ms": {"-5"}, "X-Ms-Retry-After-Ms": {"NaN"}, "Retry-After": {"1"}}, []time.Duration{1000 * ms}},
			{http.Header{"Retry-After-Ms": {strings.Repeat("9", 400)}}, nil},
			{http.Header{"Reset": {"3s"}, "Retry-After-Ms": {"60000"}}, []time.Duration{3000 * ms}},
			{http.Header{"Reset": {"-3s"}, "Retry-After": {"1"}}, []time.Duration{backoff}},
			{http.Header{"Reset": {"1h"}}, nil},
			{http.Header{"X-Should-Retry": {"false"}, "Retry-After": {"1"}}, nil},
			{http.Header{"X-Should-Retry": {" False"}}, nil},
			{http.Header{"X-Should-Retry": {"true"}}, []time.Duration{backoff}},
		} {
			next := &failing{status: 429, header: c.header}
			get, _ := over(next, retry.Policy{MaxRetries: 1, BaseDelay: backoff, RetryAfter: hook})
			wantText(t, "why")(get(Get(t.Context(), "http://a")))
			Equal(t, fmt.Sprint(c.header), next.pauses(), c.pauses)
		}
	})
}

func TestARequestThatShowsALoopAboveGetsOneAttempt(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		for header, attempts := range map[[2]string]int{
			{"X-Stainless-Retry-Count", "0"}: 1, {"x-stainless-retry-count", "2"}: 1, {"X-Stainless-Lang", "go"}: 3,
			{"amz-sdk-request", "attempt=1; max=10"}: 1, {"Amz-Sdk-Request", "attempt=1"}: 1, {"Amz-Sdk-Request", "Max = 1;attempt=1"}: 3,
		} {
			next := &failing{status: 503}
			get, _ := over(next, retry.Policy{MaxRetries: 2})
			wantText(t, "why")(get(Get(t.Context(), "http://a", header[:]...)))
			Equal(t, fmt.Sprint(header), len(next.times), attempts)
		}
	})
}

func TestAWriteWithAPreconditionIsRepeatedOnlyIfItWasRefusedOrIsVouchedFor(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		ctx, url := t.Context(), "http://a"
		for i, c := range []struct {
			req              *http.Request
			status, attempts int
		}{
			{NewRequest(ctx, "PUT", url, nil, "If-None-Match", "*"), 0, 1},
			{NewRequest(ctx, "PUT", url, nil, "if-match", `"v1"`), 502, 1},
			{NewRequest(ctx, "DELETE", url, nil, "If-Unmodified-Since", longAgo), 0, 1},
			{NewRequest(ctx, "PUT", url, nil, "If-None-Match", "*"), 429, 3},
			{NewRequest(ctx, "PUT", url, nil, "If-None-Match", "*", "Idempotency-Key", "7"), 0, 3},
			{NewRequest(retry.Idempotent(ctx), "DELETE", url, nil, "If-Match", `"v1"`), 0, 3},
			{Get(ctx, url, "If-None-Match", `"v1"`), 0, 3},
		} {
			next := &scripted{steps: []step{{status: c.status}}}
			get, _ := over(next, retry.Policy{MaxRetries: 2})
			_, _ = get(c.req)
			Equal(t, fmt.Sprint("attempts in case ", i), len(next.requests), c.attempts)
		}
	})
}

func TestLoopsDoNotMultiplyThroughMiddlewareThatRewritesOrEmbeds(t *testing.T) {
	type embedding struct{ *pool.Transport }
	server := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
	inner := quick(t, embedding{pool.New()})
	for name, middleware := range map[string]RoundTripFunc{
		"a clone with another URL": func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Path = "/v2"
			return inner.RoundTrip(req)
		},
		"a new request": func(req *http.Request) (*http.Response, error) {
			return inner.RoundTrip(Get(req.Context(), req.URL.String()))
		},
		"a client with a Timeout": (&http.Client{Transport: inner, Timeout: time.Minute}).Do,
	} {
		before := server.Requests()
		Want(t, 503, "")(quick(t, middleware).RoundTrip(Get(t.Context(), server.URL)))
		Equal(t, name, server.Requests()-before, 3)
	}
}

func TestLoopsDoNotMultiplyThroughARegisteredProtocol(t *testing.T) {
	next, base := &failing{status: 503}, Base()
	base.RegisterProtocol("store", quick(t, next))
	Want(t, 503, "why")(quick(t, base).RoundTrip(Get(t.Context(), "store://a")))
	Equal(t, "attempts", len(next.times), 3)
}

// socks starts a SOCKS5 proxy that answers a password with one status, and a request with another.
func socks(t *testing.T, password, request byte) *url.URL {
	server := Script(t, Plain, func(c *Conn) {
		for _, reply := range [][]byte{{5, 2}, {1, password}, {5, request, 0, 1, 0, 0, 0, 0, 0, 0}} {
			_, _ = c.In.Read(make([]byte, 512))
			c.Send(string(reply))
		}
		_, _ = io.Copy(io.Discard, c.In)
	})
	return &url.URL{Scheme: "socks5", User: url.UserPassword("me", "secret"), Host: strings.TrimPrefix(server.URL, "http://")}
}

func TestAFailedDialIsRetriedOnlyIfItMayPass(t *testing.T) {
	server, dns := Start(t, Plain, Say("")), new(DNS)
	guard := func(refusal error) func(*http.Transport) {
		return func(base *http.Transport) {
			base.DialContext = (&net.Dialer{Control: func(string, string, syscall.RawConn) error { return refusal }}).DialContext
		}
	}
	via := func(proxy *url.URL) func(*http.Transport) {
		return func(base *http.Transport) { base.Proxy = http.ProxyURL(proxy) }
	}
	private := errors.New("a private address")
	for name, c := range map[string]struct {
		url     string
		tune    func(*http.Transport)
		retries int64
	}{
		"no such name": {"http://gone.example.com", func(base *http.Transport) {
			base.DialContext = (&net.Dialer{Resolver: dns.Resolver()}).DialContext
		}, 0},
		"a guard's refusal":       {server.URL, guard(private), 0},
		"a guard's system error":  {server.URL, guard(fmt.Errorf("private: %w", syscall.EACCES)), 0},
		"a guard's address error": {server.URL, guard(net.InvalidAddrError("private")), 0},
		"a guarded proxy": {server.URL, func(base *http.Transport) {
			guard(private)(base)
			via(Get(t.Context(), server.URL).URL)(base)
		}, 0},
		"no free port":           {server.URL, guard(syscall.EADDRNOTAVAIL), 2},
		"a wrong SOCKS password": {server.URL, via(socks(t, 1, 0)), 0},
		"a SOCKS ruleset":        {server.URL, via(socks(t, 0, 2)), 0},
		"unreachable by SOCKS":   {server.URL, via(socks(t, 0, 4)), 2},
	} {
		base := Base()
		c.tune(base)
		for _, next := range []http.RoundTripper{pool.From(base), base} {
			r := quick(t, next)
			_, err := r.RoundTrip(Post(t.Context(), c.url, "pay"))
			Equal(t, fmt.Sprintf("%s over %T (%v)", name, next, err), err != nil && r.Stats().Retries == c.retries, true)
		}
	}
}

func TestAResolverThatFailsIsAskedAgain(t *testing.T) {
	var lookups atomic.Int32
	r := quick(t, RoundTripFunc(func(*http.Request) (*http.Response, error) {
		lookups.Add(1)
		return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "server misbehaving", IsTemporary: true}}
	}))
	_, _ = r.RoundTrip(Post(t.Context(), "http://a", "pay"))
	Equal(t, "look-ups", lookups.Load(), 3)
}

func TestLoopsDoNotMultiplyThroughAHandlerRegisteredForHTTP(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		for shell, attempts := range map[*http.Transport]int{
			{Protocols: new(http.Protocols)}: 3,
			{TLSClientConfig: ClientTLS()}:   3 + 2, // Nothing shows the handler before the first attempt.
		} {
			next := &failing{status: 503}
			shell.RegisterProtocol(scheme, quick(t, next))
			Want(t, 503, "why")(quick(t, shell).RoundTrip(Get(t.Context(), scheme+"://example.invalid")))
			Equal(t, "attempts", len(next.times), attempts)
		}
	}
}
