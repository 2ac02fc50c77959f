package interop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/coder/websocket"
	"github.com/go-resty/resty/v2"
	"github.com/google/go-github/v93/github"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func echoSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // The test is over.
	for kind, data, err := conn.Read(r.Context()); err == nil; kind, data, err = conn.Read(r.Context()) {
		_ = conn.Write(r.Context(), kind, data)
	}
}

func wantEcho(t *testing.T, url string, client *http.Client) {
	t.Helper()
	conn, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPClient: client})
	WantIs(t, err, nil)
	t.Cleanup(func() { _ = conn.CloseNow() })
	for range 3 {
		WantIs(t, conn.Write(t.Context(), websocket.MessageText, []byte("ping")), nil)
		_, data, err := conn.Read(t.Context())
		WantIs(t, err, nil)
		Equal(t, "echo", string(data), "ping")
	}
}

func TestCoderWebsocket(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		transport, client := newClient(t)
		transport.Timeout, transport.Capped.MaxBody, client.Timeout = time.Minute, 5, time.Minute
		url := Start(t, proto, echoSocket).URL
		for range 10 { // More than the limit, all open at once.
			wantEcho(t, url, client)
		}
	})
}

func TestReverseProxy(t *testing.T) {
	next := make(chan string)
	backend := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/headers", http.StatusFound)
		case "/socket":
			echoSocket(w, r)
		case "/events":
			w.Header().Set("Content-Type", "text/event-stream")
			Flush(w, "")
			for event := range next {
				Flush(w, event)
			}
		default:
			w.Header()["Date"] = nil
			fmt.Fprint(w, r.Header)
		}
	})
	target, _ := url.Parse(backend.URL)
	front := func(rt http.RoundTripper) string {
		return Start(t, Plain, (&httputil.ReverseProxy{Transport: rt, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}).ServeHTTP).URL
	}
	transport, _ := newClient(t)
	ours, stock := front(transport), front(Base())

	t.Run("redirects pass through, and no header is added", func(t *testing.T) {
		for _, path := range []string{"/moved", "/headers"} {
			see := func(proxy string) string {
				resp, err := Base().RoundTrip(Get(t.Context(), proxy+path))
				body, err := Text(resp, err)
				WantIs(t, err, nil)
				resp.Header.Del("Date")
				return fmt.Sprint(resp.Status, resp.Header, body)
			}
			Equal(t, path, see(ours), see(stock))
		}
	})
	t.Run("upgrades", func(t *testing.T) { wantEcho(t, ours+"/socket", nil) })
	t.Run("server-sent events stream", func(t *testing.T) {
		defer close(next)
		events := bufio.NewReader(Open(t)(Base().RoundTrip(Get(t.Context(), ours+"/events", "Accept", "text/event-stream"))).Body)
		for _, event := range []string{"data: 1\n", "data: 2\n"} {
			next <- event
			got, _ := events.ReadString('\n')
			Equal(t, "event", got, event)
		}
	})
}

func TestConnectBidirectionalStreaming(t *testing.T) {
	const procedure = "/test.Shout/Shout"
	server := Start(t, HTTP2, connect.NewBidiStreamHandler(procedure, func(_ context.Context, stream *connect.BidiStream[message, message]) error {
		for {
			m, err := stream.Receive()
			if err != nil {
				stream.ResponseTrailer().Set("Said", "all")
				return connect.NewError(connect.CodeAborted, errors.New("the end"))
			}
			if err := stream.Send(wrapperspb.String(strings.ToUpper(m.GetValue()))); err != nil {
				return err
			}
		}
	}).ServeHTTP)
	_, client := newClient(t)
	for _, options := range [][]connect.ClientOption{nil, {connect.WithGRPC()}} {
		stream := connect.NewClient[message, message](client, server.URL+procedure, options...).CallBidiStream(t.Context())
		for _, word := range []string{"one", "two", "three"} {
			WantIs(t, stream.Send(wrapperspb.String(word)), nil)
			reply, err := stream.Receive()
			WantIs(t, err, nil)
			Equal(t, "reply", reply.GetValue(), strings.ToUpper(word))
		}
		WantIs(t, stream.CloseRequest(), nil)
		_, err := stream.Receive()
		Equal(t, "code, trailer", fmt.Sprint(connect.CodeOf(err), " ", stream.ResponseTrailer().Get("Said")), "aborted all")
		WantIs(t, stream.CloseResponse(), nil)
	}
}

// busyOnce answers its first request with 503.
func busyOnce(then http.HandlerFunc) http.HandlerFunc {
	var busy atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if busy.CompareAndSwap(false, true) {
			w.WriteHeader(503)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		then(w, r)
	}
}

// resty asserts that its transport is an *http.Transport, so it is configured first and upgraded last.
func TestResty(t *testing.T) {
	server := Start(t, TLS, busyOnce(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	api := resty.New().SetTLSClientConfig(ClientTLS())
	transport := steady.Install(api.GetClient())
	defer transport.CloseIdleConnections()
	transport.Retry.BaseDelay = time.Millisecond

	var got map[string]int
	_, err := api.R().SetBody(map[string]int{"a": 1}).SetResult(&got).Put(server.URL)
	WantIs(t, err, nil)
	Equal(t, "result", got, map[string]int{"a": 1})
	Equal(t, "reuses", transport.Pool.Stats().Reuses, 1)
}

// This is the recipe for code that takes nothing but an *http.Transport.
func TestAnHTTPTransportCanPassEverythingOn(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		transport, _ := newClient(t)
		shell := &http.Transport{Protocols: new(http.Protocols)}
		shell.RegisterProtocol("http", transport)
		shell.RegisterProtocol("https", transport)

		Want(t, 200, "ok")((&http.Client{Transport: shell}).Get(Start(t, proto, Say("ok")).URL))
		Equal(t, "dials", transport.Pool.Stats().Dials, 1)
	})
}

func TestGoGitHub(t *testing.T) {
	server := Start(t, HTTP2, busyOnce(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/old") {
			http.Redirect(w, r, strings.Replace(r.URL.Path, "/old", "/new", 1), http.StatusMovedPermanently)
			return
		}
		fmt.Fprintf(w, `{"name": %q, "description": %q}`, r.Method+" "+r.URL.Path, r.Header.Get("Authorization"))
	}))
	transport, client := newClient(t)
	transport.Retry.BaseDelay = time.Millisecond
	api, err := github.NewClient(github.WithHTTPClient(client), github.WithAuthToken("secret"), github.WithEnterpriseURLs(server.URL, server.URL))
	WantIs(t, err, nil)
	repo, _, err := api.Repositories.Get(t.Context(), "owner", "old")
	WantIs(t, err, nil)
	Equal(t, "repository", []string{repo.GetName(), repo.GetDescription()}, []string{"GET /api/v3/repos/owner/new", "Bearer secret"})
}
