package pool

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"runtime"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

var requests = sync.Pool{New: func() any { return new(conn.Request) }}

// RoundTrip implements [http.RoundTripper]. It waits for a connection if the
// origin has MaxConnections in use, and fails with a [*WaitError] if none comes.
func (t *Transport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	t.setup.Do(t.init)
	switch {
	case req.URL == nil:
		return layer.Refuse(req, layer.ErrNilURL)
	case runtime.GOOS == "js": // A browser has no sockets, only the Fetch API that net/http uses.
		return t.base.RoundTrip(req)
	case req.URL.Scheme != "http" && req.URL.Scheme != "https":
		return cmp.Or(t.original, t.base).RoundTrip(req)
	}
	call := layer.CallOf(req)
	if call.Misses(req) {
		call = layer.Begin(req)
		return call.End(t.RoundTrip(call.Request))
	}
	need := demand{ctx: req.Context(), req: req}
	if call != nil && call.Attempt != nil {
		need.attempt, need.avoid = call.Attempt, call.Attempt.Avoid
	}
	r, _ := requests.Get().(*conn.Request)
	defer func() {
		r.Replay.Finish(need.sent)
		r.Reset()
		requests.Put(r)
	}()
	if err := t.admit(req, r, &need); err != nil {
		return nil, err
	}
	resp, err = t.send(r, &need)
	if need.fellBack {
		t.judgeFallback(&need, resp)
	}
	if need.rerouted && (need.ctx.Err() == nil || fault.TooSlow(context.Cause(need.ctx))) { // Otherwise no attempt follows.
		err = layer.MarkRerouted(resp, err)
	}
	return resp, err
}

// demand is what a request needs of a connection.
type demand struct {
	ctx          context.Context
	req          *http.Request
	origin       origin.Origin
	proxy        *url.URL
	route        route
	oneShot      bool
	avoid, probe string // an address to stay away from, or to try again; either yields to the limit
	fellBack     bool   // it has asked for HTTP/1.1 because the server wanted that
	// newerThan is set for a resend, which needs a connection made after the failure.
	newerThan uint64

	attempt  *layer.Attempt // may be nil
	waited   time.Duration  // for connections so far
	rerouted bool           // it failed, and the next attempt will go to another address
	sent     bool           // the server may have had some of the request
}

// accepts reports whether c, which has room, may carry d's request. A resend also takes
// a connection that others are using: waiting for that to close would hold up the whole queue.
func (d *demand) accepts(c *pooledConn) bool {
	return c.dest.route == d.route && (d.probe == "" || d.probe == c.address) &&
		(d.newerThan == 0 || c.users > 0 || c.serial > d.newerThan && (!c.used || c.limit > 1))
}

func (d *demand) secure() bool { return d.origin.Scheme == "https" }

func (d *demand) target(addresses *dial.Addresses) dial.Target {
	return dial.Target{
		Address: origin.Address(d.req.URL), Secure: d.secure(), Proxy: d.proxy, HTTP1Only: d.route.http1Only,
		Addresses: addresses, Avoid: d.avoid, Probe: d.probe,
	}
}

// admit refuses what cannot be sent, before it takes a slot.
func (t *Transport) admit(req *http.Request, r *conn.Request, need *demand) error {
	invalid := r.Init(req, t.base)
	if err := cmp.Or(t.checkSettings(), invalid, context.Cause(need.ctx)); err != nil {
		return err
	}
	need.origin = origin.Of(req.URL)
	need.oneShot = req.Close || t.keepsNothing() || httpguts.HeaderValuesContainsToken(r.Fields.Values("Connection"), "close")
	need.route.http1Only = (need.secure() || dial.PriorKnowledge(t.base)) && conn.WantsUpgrade(req.Header)
	if err := t.chooseProxy(req, need); err != nil {
		return err
	}
	traced := r.Trace != nil && r.Trace.GetConn != nil
	if traced {
		r.Trace.GetConn(need.target(nil).FirstHop())
	}
	r.OneShot, r.AllowMissingCloseNotify = need.oneShot, t.AllowMissingCloseNotify
	r.Proxied = dial.ProxyReads(need.proxy, need.secure())
	if r.Proxied {
		r.ProxyAuth = dial.ProxyAuth(need.proxy)
	}
	if traced || t.base.Proxy != nil { // As with net/http, these hooks can change the header.
		return r.Init(req, t.base)
	}
	return nil
}

func (t *Transport) chooseProxy(req *http.Request, need *demand) (err error) {
	if t.base.Proxy != nil {
		need.proxy, err = t.base.Proxy(req)
	}
	if err != nil || need.proxy == nil {
		return err
	}
	need.route.proxy = need.proxy.Scheme + " " + need.proxy.Host + " " + need.proxy.User.String()
	return dial.CheckProxy(need.proxy)
}
