package redirect_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
)

// visit is a request as a server saw it.
type visit struct {
	Method, URL, Body string
	Header            http.Header
}

// web stands for every host and port under example.com, through two loopback servers.
type web struct {
	layer   *redirect.Transport
	client  *http.Client
	stock   *http.Transport // reaches the same servers through net/http
	checked bool            // the client has the layer's CheckRedirect
	log     Log

	mu     sync.Mutex
	routes map[string]http.HandlerFunc // by host and path
	visits []visit
}

// eachClient runs test with a bare client, and with one that has the layer's CheckRedirect.
func eachClient(t *testing.T, test func(*testing.T, *web)) {
	t.Helper()
	Each(t, func(t *testing.T, https Protocol) {
		for _, name := range []string{"bare", "checked"} {
			t.Run(name, func(t *testing.T) { test(t, newWeb(t, name == "checked", https)) })
		}
	}, TLS, HTTP2)
}

func newWeb(t *testing.T, checked bool, https Protocol) *web {
	w := &web{routes: map[string]http.HandlerFunc{}, checked: checked}
	plain, secure := Start(t, Plain, w.serve), Start(t, https, w.serve)
	base := Base()
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		server := plain
		if _, port, _ := net.SplitHostPort(address); port == "443" {
			server = secure
		}
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	w.stock = base.Clone()
	t.Cleanup(w.stock.CloseIdleConnections)
	p := pool.From(base)
	p.MaxConnections = 1
	w.layer = redirect.New(p)
	w.layer.Logger = slog.New(slog.NewTextHandler(&w.log, nil))
	w.client = &http.Client{Transport: w.layer}
	w.checkWith(nil)
	t.Cleanup(w.client.CloseIdleConnections)
	return w
}

// checkWith gives the client a CheckRedirect of its own.
func (w *web) checkWith(own func(*http.Request, []*http.Request) error) {
	w.client.CheckRedirect = own
	if w.checked {
		w.client.CheckRedirect = w.layer.CheckRedirect(w.client.Jar, own)
	}
}

func (w *web) serve(out http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.mu.Lock()
	w.visits = append(w.visits, visit{r.Method, r.Host + r.RequestURI, string(body), r.Header})
	route := w.routes[r.Host+r.URL.Path]
	w.mu.Unlock()
	if route == nil {
		route = Say("arrived")
	}
	route(out, r)
}

// move makes from, a host and path, redirect. The body of the redirect is its status.
func (w *web) move(from string, status int, to string, headers ...string) {
	w.routes[from] = func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("Location", to)
		for i := 0; i < len(headers); i += 2 {
			out.Header().Add(headers[i], headers[i+1])
		}
		out.WriteHeader(status)
		Say(strconv.Itoa(status))(out, r)
	}
}

// seen returns one header of each request so far, and forgets those requests.
func (w *web) seen(name string) (values []string) {
	for _, v := range w.take() {
		values = append(values, v.Header.Get(name))
	}
	return values
}

func (w *web) take() []visit {
	w.mu.Lock()
	defer w.mu.Unlock()
	visits := w.visits
	w.visits = nil
	return visits
}

// above puts middleware that edits each request above the layer.
func (w *web) above(edit func(*http.Request)) {
	w.client.Transport = editing(w.client.Transport, edit)
}

// editing is middleware that edits a copy of each request, as it should.
func editing(next http.RoundTripper, edit func(*http.Request)) http.RoundTripper {
	return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		return editingInPlace(next, edit).RoundTrip(r.Clone(r.Context()))
	})
}

func editingInPlace(next http.RoundTripper, edit func(*http.Request)) http.RoundTripper {
	return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		edit(r)
		return next.RoundTrip(r)
	})
}

func (w *web) follow(t *testing.T, req *http.Request) *http.Response {
	t.Helper()
	return Want(t, 200, "arrived")(w.client.Do(req))
}

// wantRefused checks that the redirect is the response, that it tells its target and the reason, and that no hop was sent.
func (w *web) wantRefused(t *testing.T, req *http.Request, status int, target string, reason error) *http.Response {
	t.Helper()
	w.take()
	resp := Want(t, status, strconv.Itoa(status))(w.client.Do(req))
	WantIs(t, redirect.Refusal(resp), reason)
	location, err := redirect.Location(resp)
	WantIs(t, err, nil)
	Equal(t, "Location", location.String(), target)
	Equal(t, "requests", len(w.take()), 1)
	return resp
}
