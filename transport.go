// Package steady makes any [http.Client] safer and faster. Its [Transport] adds
// a connection pool with a limit for each origin, a redirect policy that keeps
// credentials at home, retries that honour Retry-After and deadlines, and a cap
// on response bodies.
//
//	client := steady.New().Client()    // a new client
//	steady.Install(http.DefaultClient) // or an existing one, in place
//
// A request passes these layers, each of which also works alone:
//
//	http.Client -> your middleware -> redirect -> capped -> retry -> pool
//
// [New] opens at most 6 connections to an origin, and further requests queue; [Install]
// keeps the client's own limit, or else allows 1,024. Two defaults can surprise an existing
// service: redirects go only to the same host, and a body has at most 64 MiB.
// Package download fetches verified files over any client.
package steady

import (
	"cmp"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// Transport is the layers put together. Change their fields to tune them, and
// their Next to put middleware between them, before the first request.
// It is safe for concurrent use. The zero value passes requests to http.DefaultTransport.
type Transport struct {
	Redirect *redirect.Transport
	Capped   *capped.Transport
	Retry    *retry.Transport
	Pool     *pool.Transport // nil after Wrap, and after an Install that wraps

	// Timeout limits the time until the final response's head: waiting, dialing,
	// retries and redirects included, reading the body not. Its error matches
	// context.DeadlineExceeded. The default, 0, means none.
	Timeout time.Duration

	installedOn atomic.Pointer[http.Client] // by the last call of Install
}

// New returns all the layers, with their defaults, over a new pool of 6 connections to an origin.
func New() *Transport { return overPool(pool.New()) }

// Wrap returns the redirect, cap and retry layers over next, which keeps its own
// connections. A nil next means the current http.DefaultTransport.
func Wrap(next http.RoundTripper) *Transport {
	t := &Transport{Retry: retry.New(layer.OrDefault(next))}
	t.Capped = capped.New(t.Retry)
	t.Redirect = redirect.New(t.Capped)
	return t
}

func overPool(p *pool.Transport) *Transport {
	t := Wrap(p)
	t.Pool = p
	return t
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	switch {
	case t.Timeout < 0:
		return layer.Refuse(req, fmt.Errorf("steady: Timeout is negative (%v); 0 means none", t.Timeout))
	case t.Timeout > 0:
		resp, err = t.roundTripInTime(req)
	default:
		resp, err = t.top().RoundTrip(req)
	}
	if err == nil && t.Redirect != nil && layer.IsRedirect(resp) {
		layer.UpdateChain(resp, req, t.shareLogger)
	}
	return resp, err
}

// shareLogger sends the redirect layer's warnings where the program sends those of the other layers.
func (t *Transport) shareLogger(chain *layer.Chain) {
	if t.Retry != nil {
		chain.Logger = cmp.Or(t.Retry.Logger, chain.Logger)
	}
	if t.Pool != nil {
		chain.Logger = cmp.Or(t.Pool.Logger, chain.Logger)
	}
}

// CloseIdleConnections closes the idle connections below t. It reaches Pool even
// through middleware that does not pass the call on.
func (t *Transport) CloseIdleConnections() {
	layer.CloseIdle(t.top())
	if t.Pool != nil {
		t.Pool.CloseIdleConnections()
	}
}

func (t *Transport) top() http.RoundTripper {
	switch {
	case t.Redirect != nil:
		return t.Redirect
	case t.Capped != nil:
		return t.Capped
	case t.Retry != nil:
		return t.Retry
	case t.Pool != nil:
		return t.Pool
	}
	return http.DefaultTransport
}
