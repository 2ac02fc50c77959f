package http2_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestARequestsFieldsAreMadeFitForHTTP2(t *testing.T) {
	token := strings.Repeat("t", 650)
	for name, test := range map[string]struct{ header, want []string }{
		"names in lower case, values trimmed": {[]string{"X-A", " \tv w ", "X-A", "", "x-B", "2"}, []string{"x-a: v w", "x-a: ", "x-b: 2"}},
		"no connection-specific field": {[]string{
			"Connection", "keep-alive, X-Hop", "X-Hop", "1", "keep-alive", "5", "Upgrade", "h2c",
			"Proxy-Connection", "x", "TRANSFER-ENCODING", "chunked", "host", "other", "content-length", "9",
		}, nil},
		"TE with trailers": {[]string{"Connection", "TE", "Te", "gzip, Trailers"}, []string{"te: trailers"}},
		"TE without":       {[]string{"Te", "gzip"}, nil},
		"cookie crumbs":    {[]string{"Cookie", "a=1; b=2;;c=3 ", "Cookie", "d=4"}, []string{"!cookie: a=1", "!cookie: b=2", "!cookie: c=3", "!cookie: d=4"}},
		"credentials": {
			[]string{"Authorization", token, "Idempotency-Key", "k", "X-Api-Key", token[:127], "X-Token", token[:126]},
			[]string{"!authorization: " + token, "idempotency-key: k", "!x-api-key: " + token[:127], "!x-token: " + token[:126]},
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				want := append([]string{":authority: example.test", ":method: GET", ":path: /", ":scheme: https"}, test.want...)
				want = append(want, "accept-encoding: gzip", "user-agent: Go-http-client/2.0")
				for range 2 { // The second comes from the tables.
					done, call := s.exchange(c, request(t.Context(), "", nil, test.header...))
					Equal(t, "head", lines(call.head), want)
					call.ok("")
					(<-done).want(t, 200, "")
				}
			})
		})
	}
}

func TestTheHeadFollowsTheRequest(t *testing.T) {
	for _, test := range []struct {
		change      func(*http.Request)
		field, want string
	}{
		{func(r *http.Request) { r.Host = "bücher.test:8443" }, ":authority", "xn--bcher-kva.test:8443"},
		{func(r *http.Request) { r.URL.Path, r.URL.RawQuery = "/a b", "q=1" }, ":path", "/a%20b?q=1"},
		{func(r *http.Request) { r.URL.Opaque = "//example.test/%2F" }, ":path", "/%2F"},
		{func(r *http.Request) { r.Method, r.URL.Path = "OPTIONS", "*" }, ":path", "*"},
		{func(r *http.Request) { r.Method = "CONNECT" }, ":path", ""},
		{func(r *http.Request) { r.Method = "POST" }, "content-length", "0"},
		{func(r *http.Request) { r.Header["user-agent"] = []string{"mine", "second"} }, "user-agent", "mine"},
		{func(r *http.Request) { r.Header.Set("User-Agent", "") }, "user-agent", ""},
		{func(r *http.Request) { r.Header.Set("Range", "bytes=1-") }, "accept-encoding", ""},
		{func(r *http.Request) { r.Header.Set("Big", strings.Repeat("~", 40<<10)) }, "big", strings.Repeat("~", 40<<10)},
	} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			req := get(t)
			test.change(req)
			done, call := s.exchange(c, req)
			Equal(t, test.field, call.field(test.field), test.want)
			call.ok("")
			(<-done).want(t, 200, "")
		})
	}
}

func TestARequestThatCannotBeSentLeavesTheConnectionAlone(t *testing.T) {
	for phrase, change := range map[string]func(*http.Request){
		"larger than peer's advertised limit": func(r *http.Request) { r.Header.Set("A", strings.Repeat("x", 1000)) },
		`invalid request :path "relative"`:    func(r *http.Request) { r.URL.Opaque, r.URL.RawQuery = "relative", "secret" },
		"invalid Host header":                 func(r *http.Request) { r.Host = "a b" },
	} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			req := get(t)
			change(req)
			c.do(req).wantFailure(t, conn.Final, phrase)
			c.wantReasons(conn.Unused)
			Equal(t, "streams", len(s.seen().streams), 0)
			s.stillServes(c)
		}, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000})
	}
}

func TestTheServersTableSizeIsKeptTo(t *testing.T) {
	bubble(t, nil, func(_ *testing.T, c *client, s *server) {
		for _, size := range []uint32{4096, 0, 100, 4096} {
			s.settings(http2.Setting{ID: http2.SettingHeaderTableSize, Val: size})
			synctest.Wait()
			s.stillServes(c)
			s.stillServes(c)
		}
	})
}

func TestACredentialInATrailerDoesNotHideAChangeOfTableSize(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		source, sink := io.Pipe()
		req := request(t.Context(), "POST", source)
		req.Trailer = http.Header{"A-Token": {"t"}, "B": {"b"}}
		_, call := s.exchange(c, req)
		s.settings(http2.Setting{ID: http2.SettingHeaderTableSize, Val: 2000})
		synctest.Wait()
		_ = sink.Close()
		Equal(t, "trailer", lines(call.seen().trailer), []string{"!a-token: t", "b: b"})
	})
}

func traced(ctx context.Context, events *[]string) context.Context {
	note := func(event string) func() { return func() { *events = append(*events, event) } }
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { note("conn")() },
		WroteHeaderField: func(name string, values []string) {
			if name == "x-a" {
				note(fmt.Sprint(name, values))()
			}
		},
		WroteHeaders: note("headers"), Wait100Continue: note("wait"), GotFirstResponseByte: note("first byte"), Got100Continue: note("continue"),
		WroteRequest: func(info httptrace.WroteRequestInfo) { note(fmt.Sprint("wrote ", info.Err))() },
		Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
			note(fmt.Sprint(code, header["Link"]))()
			return nil
		},
	})
}

func TestTraceHooksFireInOrder(t *testing.T) {
	bubble(t, &http.Transport{ExpectContinueTimeout: time.Hour}, func(t *testing.T, c *client, s *server) {
		var events []string
		done, call := s.exchange(c, request(traced(t.Context(), &events), "PUT", strings.NewReader("x"), "X-A", "1", "Expect", "100-continue"))
		call.headers(more, ":status", "103", "link", "</a>")
		call.headers(more, ":status", "100")
		synctest.Wait()
		call.ok("")
		(<-done).want(t, 200, "")
		Equal(t, "events", events, []string{"conn", "x-a[1]", "headers", "wait", "first byte", "103 [</a>]", "100 []", "continue", "wrote <nil>"})
	})
}

func TestAHookThatPanicsCostsOnlyItsRequest(t *testing.T) {
	for name, trace := range map[string]*httptrace.ClientTrace{
		"GotConn":              {GotConn: func(httptrace.GotConnInfo) { panic("hook") }},
		"WroteHeaderField":     {WroteHeaderField: func(string, []string) { panic("hook") }},
		"WroteRequest":         {WroteRequest: func(httptrace.WroteRequestInfo) { panic("hook") }},
		"GotFirstResponseByte": {GotFirstResponseByte: func() { panic("hook") }},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				go func() {
					defer func() { Equal(t, "panic", fmt.Sprint(recover()), "hook") }()
					c.do(request(httptrace.WithClientTrace(t.Context(), trace), "GET", nil))
				}()
				if len(s.seen().streams) > 0 {
					s.accept().headers(more, ":status", "200")
				}
				synctest.Wait()
				c.wantReasons(conn.Failed)
				s.stillServes(c)
			}, streamLimit(1))
		})
	}
}

func TestASlowHookHoldsUpNoOtherRequest(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		verdict := make(chan error)
		trace := &httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error { return <-verdict }}
		done, call := s.exchange(c, request(httptrace.WithClientTrace(t.Context(), trace), "GET", nil))
		call.headers(more, ":status", "103")
		s.stillServes(c)
		verdict <- errors.New("enough")
		(<-done).wantFailure(t, conn.Final, "enough")
		Equal(t, "reset", call.seen().reset, "CANCEL")
	})
}

func TestAnEmptyAcceptEncodingAsksForNoCoding(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		done, call := s.exchange(c, request(t.Context(), "GET", nil, "Accept-Encoding", ""))
		Equal(t, "codings", call.field("accept-encoding"), "")
		call.headers(more, ":status", "200", "content-encoding", "gzip")
		call.data(end, "as sent")
		(<-done).want(t, 200, "as sent")
	})
}
