package redirect

import (
	"errors"
	"net/http"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
)

// CheckRedirect returns a function for the CheckRedirect field of a client that
// uses t. The layer works without it; with it, a refused redirect reaches the
// caller unchanged, the policy's limit replaces the client's, the Jar's cookies
// go to every host that they belong to, and a redirect's own body is never waited for.
// On a client that uses another Transport instead of t, it applies that one's policy.
//
// jar is the client's Jar. next is its own CheckRedirect, which runs for each
// hop that t allows and sees the method that will be sent. Both may be nil.
func (t *Transport) CheckRedirect(jar http.CookieJar, next func(*http.Request, []*http.Request) error) func(*http.Request, []*http.Request) error {
	return func(hop *http.Request, via []*http.Request) error {
		if len(via) == 0 || hop.Response == nil {
			return ErrUntracked
		}
		chain := layer.ChainOf(hop.Response)
		for _, s := range statesIn(chain) {
			s.body.wanted.Store(false) // A refusal from here on hands over the body itself.
		}
		inUse := t
		if s := t.stateIn(chain); s != nil {
			inUse = s.owner
		}
		err := inUse.approve(hop, via, jar, next)
		if err == http.ErrUseLastResponse { //nolint:errorlint // http.Client compares it so.
			body.Discard(hop)
		} else if err != nil {
			_ = hop.Response.Body.Close() // http.Client would wait for it first.
		}
		return err
	}
}

// approve goes by the client's view of the route, which middleware has not rewritten.
func (t *Transport) approve(hop *http.Request, via []*http.Request, jar http.CookieJar, next layer.RedirectCheck) error {
	before := t.startRoute(t.policyFor(hop), via[0])
	for _, earlier := range via[1:] {
		before = before.extend(earlier)
	}
	if err := before.stopIfRefused(hop); err != nil {
		return err
	}
	needsBody := before.fixMethod(hop)
	method := hop.Method
	if next != nil {
		if err := next(hop, via); err != nil {
			return err
		}
		if err := before.stopIfRefused(hop); err != nil { // next may have changed the URL.
			return err
		}
	}
	layer.UpdateChain(hop.Response, before.last, func(c *layer.Chain) { c.MethodFixed, c.Jar = true, jar })
	if before.extend(hop).leftHome {
		stripAddress(hop)
		hop.Header = layer.CloneHeader(hop.Header) // next may have given hop the caller's own.
		layer.DeleteHeaders(hop.Header, "Cookie")  // The Jar adds its own after this.
	}
	_ = hop.Response.Body.Close()
	if needsBody && hop.Method == method && !body.Present(hop) && hop.GetBody != nil {
		return fetchBody(hop)
	}
	return nil
}

// stopIfRefused returns what stops the client if r, or any layer that the redirect passed, objects to hop.
func (r route) stopIfRefused(hop *http.Request) error {
	refuser, reason := r, r.check(hop.Response.StatusCode, hop.URL)
	for _, s := range statesIn(layer.ChainOf(hop.Response)) {
		if reason == nil {
			refuser, reason = s.route, s.verdict
		}
	}
	if reason == nil || errors.Is(reason, ErrTooMany) {
		return reason
	}
	refuser.warn(hop, reason)
	layer.UpdateChain(hop.Response, r.last, func(c *layer.Chain) { c.Refusal = reason })
	return http.ErrUseLastResponse
}
