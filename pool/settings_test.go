package pool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

func TestTheLimitsThatABaseLeadsTo(t *testing.T) {
	type limits struct{ Connections, Idle int }
	const callers = 1100
	for name, c := range map[string]struct {
		base *http.Transport
		want limits
	}{
		"none":                {nil, limits{6, 6}},
		"nothing set":         {&http.Transport{}, limits{1024, 1024}},
		"set":                 {&http.Transport{MaxConnsPerHost: 20, MaxIdleConnsPerHost: 50, MaxIdleConns: 9}, limits{20, 9}},
		"few idle per host":   {&http.Transport{MaxIdleConnsPerHost: 50, MaxIdleConns: 100}, limits{1024, 100}},
		"many idle per host":  {&http.Transport{MaxIdleConnsPerHost: 1050}, limits{1050, 1050}},
		"negative means none": {&http.Transport{MaxConnsPerHost: -1}, limits{callers, 16}},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := pool.From(c.base)
			defer p.CloseIdleConnections()
			logTo(p)
			_, memory := ScriptInMemory(t, Plain, func(c *Conn) {
				for c.Request() != nil {
					time.Sleep(time.Millisecond)
					c.Send(OK("ok"))
				}
			})
			p.Base.DialContext, p.Base.Proxy = memory.DialContext, nil
			burst(t, callers, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
			Equal(t, name, limits{int(p.Stats().Dials), p.Stats().Idle}, c.want)
		})
	}
}

func TestTheIdleTimeoutOfABaseReplacesTheDefault(t *testing.T) {
	for timeout, open := range map[time.Duration][]int{time.Second: {0, 0}, 0: {1, 0}, -1: {1, 1}} {
		synctest.Test(t, func(t *testing.T) {
			base := InMemory(t, Say("ok"))
			base.IdleConnTimeout = timeout
			p := over(t, base)
			getOK(t, p, "http://a")
			for i, pause := range []time.Duration{2 * time.Second, time.Hour} {
				time.Sleep(pause)
				Equal(t, "open", p.Stats().Open, open[i])
			}
		})
	}
}

func TestTheZeroValueWorks(t *testing.T) {
	p := new(pool.Transport)
	p.CloseIdleConnections()
	defer p.CloseIdleConnections()
	getOK(t, p, Start(t, Plain, Say("ok")).URL)
}

func TestEveryFieldOfHTTPTransportIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../docs/migrating.md")
	if err != nil {
		t.Fatal(err)
	}
	for field := range reflect.TypeFor[http.Transport]().Fields() {
		if field.IsExported() && !strings.Contains(string(manual), "`"+field.Name+"`") {
			t.Errorf("http.Transport.%s is new: honour it, and say so in docs/migrating.md", field.Name)
		}
	}
}

func TestOtherSchemesGoToTheOriginalBase(t *testing.T) {
	base := Base()
	base.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"a": {Data: []byte("ok")}}))
	getOK(t, over(t, base), "file:///a")
}

func TestBadRequestsAndSettingsNameTheCauseTakeNoSlotAndCloseTheBody(t *testing.T) {
	proxy := func(u *url.URL, err error) func(*pool.Transport, *http.Request) {
		return func(p *pool.Transport, _ *http.Request) {
			p.Base.Proxy = func(*http.Request) (*url.URL, error) { return u, err }
		}
	}
	for phrase, spoil := range map[string]func(*pool.Transport, *http.Request){
		"nil Request.URL":             func(_ *pool.Transport, r *http.Request) { r.URL = nil },
		"nil Request.Header":          func(_ *pool.Transport, r *http.Request) { r.Header = nil },
		"no Host":                     func(_ *pool.Transport, r *http.Request) { r.URL.Host = "" },
		"unsupported protocol scheme": func(_ *pool.Transport, r *http.Request) { r.URL.Scheme = "gopher" },
		"invalid method":              func(_ *pool.Transport, r *http.Request) { r.Method = "GET /\r\n" },
		"control character":           func(_ *pool.Transport, r *http.Request) { r.URL.RawQuery = "secret\r\nX: y" },
		"invalid header field name":   func(_ *pool.Transport, r *http.Request) { r.Header["Key: secret"] = nil },
		"invalid header field value":  func(_ *pool.Transport, r *http.Request) { r.Header.Set("Key", "secret\n") },
		"invalid trailer field value": func(_ *pool.Transport, r *http.Request) { r.Trailer = http.Header{"A": {"secret\n"}} },
		"invalid Trailer key":         func(_ *pool.Transport, r *http.Request) { r.Trailer = http.Header{"content-length": nil} },
		"MaxConnections is negative":  func(p *pool.Transport, _ *http.Request) { p.MaxConnections = -1 },
		"MaxWait is negative":         func(p *pool.Transport, _ *http.Request) { p.MaxWait = -1 },
		"IdleTimeout is negative":     func(p *pool.Transport, _ *http.Request) { p.IdleTimeout = -1 },
		"Lifetime is negative":        func(p *pool.Transport, _ *http.Request) { p.Lifetime = -1 },
		"no proxy today":              proxy(nil, errors.New("no proxy today")),
		"unsupported proxy scheme":    proxy(&url.URL{Scheme: "ftp", Host: "127.0.0.1:1", User: url.UserPassword("u", "secret")}, nil),
	} {
		t.Run(phrase, func(t *testing.T) {
			p, body := newPool(t), &Body{Reader: strings.NewReader("x")}
			req := NewRequest(t.Context(), "POST", "http://127.0.0.1:1", body)
			spoil(p, req)
			_, err := p.RoundTrip(req)
			WantError(t, err, phrase)
			Equal(t, "the error shows a secret", strings.Contains(err.Error(), "secret"), false)
			Equal(t, "closes", body.Closes.Load(), 1)
			Equal(t, "stats", p.Stats(), pool.Stats{})
		})
	}
}

func TestProtocolsFollowTheBase(t *testing.T) {
	server := Start(t, HTTP2, Say("ok"))
	for name, c := range map[string]struct {
		tune func(*http.Transport)
		want int
	}{
		"forced":                     {func(*http.Transport) {}, 2},
		"custom TLS without forcing": {func(b *http.Transport) { b.ForceAttemptHTTP2 = false }, 1},
		"Protocols":                  {func(b *http.Transport) { b.Protocols = new(http.Protocols); b.Protocols.SetHTTP1(true) }, 1},
	} {
		base := Base()
		c.tune(base)
		Equal(t, name, getOK(t, over(t, base), server.URL).ProtoMajor, c.want)
	}
}

func TestARequestIsNotChanged(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
		req := Post(t.Context(), server.URL, "hello", "X-A", "b")
		body := req.Body
		resp := Want(t, 200, "hello")(newPool(t).RoundTrip(req))
		Equal(t, "header", req.Header, http.Header{"X-A": {"b"}})
		Equal(t, "same body and request", req.Body == body && resp.Request == req, true)
	})
}

func TestWhatAHookDoesToTheHeaderIsValidatedAndSent(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) { Say(r.UserAgent()+r.Header.Get("Old"))(w, r) })
		for _, hook := range []string{"Proxy", "GetConn"} {
			send := func(agent string) (*http.Response, error) {
				p, req := newPool(t), Get(t.Context(), server.URL, "Old", "1", "User-Agent", "old")
				change := func(string) {
					req.Header.Del("Old")
					req.Header.Set("User-Agent", agent)
				}
				if hook == "GetConn" {
					return p.RoundTrip(req.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GetConn: change})))
				}
				p.Base.Proxy = func(*http.Request) (*url.URL, error) {
					change("")
					return nil, nil
				}
				return p.RoundTrip(req)
			}
			Want(t, 200, "new")(send("new"))
			_, err := send("new\r\nEvil: 1")
			WantError(t, err, "invalid header field value")
		}
	})
}

func TestTheProxyFunctionIsNotAskedAboutARequestThatIsRefused(t *testing.T) {
	p := newPool(t)
	p.Base.Proxy = func(*http.Request) (*url.URL, error) {
		t.Error("it was asked")
		return nil, nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := p.RoundTrip(Get(ctx, "http://127.0.0.1:1"))
	WantIs(t, err, context.Canceled)
	_, err = p.RoundTrip(Get(t.Context(), "http://127.0.0.1:1", "A", "\n"))
	WantError(t, err, "invalid header field value")
}

func TestADialerMayLeaveItsSocketBlocking(t *testing.T) {
	server, p := Start(t, Plain, Say("ok")), newPool(t)
	p.Base.DialContext = func(context.Context, string, string) (net.Conn, error) {
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(server.Listener.Addr().String())))
		if file, err := conn.File(); err == nil {
			file.Fd() // The old way to reach setsockopt.
			_ = file.Close()
		}
		return conn, err
	}
	getOK(t, p, server.URL)
	getOK(t, p, server.URL)
}
