package pool

import (
	"cmp"
	"net/http"
	"net/url"
	"runtime"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/exchange"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// RoundTrip implements [http.RoundTripper]. It waits for a connection if the
// origin has MaxConnections in use, and fails with a [*WaitError] if none comes.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.setup.Do(t.init)
	if req.URL == nil {
		return layer.Refuse(req, layer.ErrNilURL)
	}
	// A browser has no sockets, only the Fetch API that net/http uses.
	if runtime.GOOS == "js" {
		return t.base.RoundTrip(req)
	}
	if req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return cmp.Or(t.original, t.base).RoundTrip(req)
	}
	var r exchange.Request
	defer r.Finish()
	need := demand{req: req}
	if err := t.admit(&need, &r); err != nil {
		return nil, err
	}
	r.OneShot = need.oneShot
	if r.Proxied = dial.ProxyReads(need.proxy, need.secure()); r.Proxied {
		r.ProxyAuth = dial.ProxyAuth(need.proxy)
	}
	return t.send(&r, &need)
}

// demand is what a request needs of a connection.
type demand struct {
	req     *http.Request
	origin  origin.Origin
	proxy   *url.URL
	route   route
	oneShot bool
	// newerThan is set for a resend, which needs a connection made after the failure.
	newerThan uint64
}

// route tells apart the connections to one origin that cannot stand in for each other.
type route struct {
	proxy          origin.Origin
	user, password string // the proxy's
	http1Only      bool
}

// accepts reports whether c may carry d's request. A resend also takes an HTTP/2
// connection that is in use: waiting for that to close would hold up the whole queue.
func (d *demand) accepts(c *conn) bool {
	switch {
	case c.route != d.route:
		return false
	case d.newerThan == 0:
		return true
	case c.http2 != nil:
		return c.serial > d.newerThan || c.users > 0
	}
	return c.serial > d.newerThan && !c.used
}

func (d *demand) secure() bool { return d.origin.Scheme == "https" }

func (d *demand) target() dial.Target {
	return dial.Target{Address: origin.Address(d.req.URL), Secure: d.secure(), Proxy: d.proxy, HTTP1Only: d.route.http1Only}
}

// admit refuses what cannot be sent, before it takes a slot.
func (t *Transport) admit(need *demand, r *exchange.Request) error {
	req := need.req
	if err := cmp.Or(t.checkSettings(), r.Init(req), abort.Cause(req)); err != nil {
		return err
	}
	need.origin, need.oneShot = origin.Of(req.URL), req.Close || t.keepsNothing()
	need.route.http1Only = (need.secure() || dial.PriorKnowledge(t.base)) && exchange.WantsUpgrade(req.Header)
	if err := t.chooseProxy(need); err != nil {
		return err
	}
	traced := r.Trace != nil && r.Trace.GetConn != nil
	if traced {
		r.Trace.GetConn(need.target().FirstHop())
	}
	if traced || t.ownProxy { // As with net/http, these hooks can change the header.
		return r.Init(req)
	}
	return nil
}

func (t *Transport) chooseProxy(need *demand) (err error) {
	if t.base.Proxy != nil {
		need.proxy, err = t.base.Proxy(need.req)
	}
	if err != nil || need.proxy == nil {
		return err
	}
	need.route.proxy, need.route.user = origin.Of(need.proxy), need.proxy.User.Username()
	need.route.password, _ = need.proxy.User.Password()
	return dial.CheckProxy(need.proxy)
}

// send tries connections until one answers, or a resend is not allowed.
func (t *Transport) send(r *exchange.Request, need *demand) (*http.Response, error) {
	held, err := t.acquire(need, nil)
	defer func() { // It also frees the slot after a panic in a trace hook or GetBody.
		if held.conn != nil && !r.Answered() {
			_ = held.conn.Release(exchange.Ending{Reason: cmp.Or(held.reason, exchange.Failed)})
		}
	}()
	for resends := (resends{}); err == nil; {
		resp, failure := held.conn.roundTrip(r, held.use)
		if failure.Err == nil {
			return resp, nil
		}
		held.reason = failure.Reason
		if !resends.allow(failure.Stage, held.use, r.Request) || r.Rewind() != nil {
			return nil, cmp.Or(abort.Cause(r.Request), failure.Err)
		}
		failed := held
		failed.died = failure.Stage == exchange.Unsent || failure.Stage == exchange.Unanswered
		held = lease{}
		held, err = t.acquire(need, &failed)
	}
	return nil, err
}

// resends counts the reasons for which one request went to another connection.
type resends struct {
	futile        int
	refused, died bool
}

func (r *resends) allow(stage exchange.Stage, use exchange.Use, req *http.Request) (allowed bool) {
	const mostFutile = 8
	switch stage {
	case exchange.TurnedAway:
		// A connection that others used has done some good before it was spent. Only
		// a server that turns away even first requests could keep us here for ever.
		if !use.Reused {
			r.futile++
		}
		allowed = r.futile <= mostFutile
	case exchange.Refused:
		allowed, r.refused = !r.refused, true
	case exchange.Unsent, exchange.Unanswered:
		allowed, r.died = !r.died && use.Kept() && (stage == exchange.Unsent || layer.SafeToRepeat(req)), true
	case exchange.Final:
	}
	return allowed
}
