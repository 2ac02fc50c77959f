package redirect

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
)

// Transport judges each hop of a redirect before it goes to Next.
//
// Credentials go on only to the same host and port, or from http to https on
// the same host; once a chain has left home they stay off. A header is a
// credential if its name says so, as Authorization, X-Api-Key and Private-Token do.
// Put middleware that adds credentials above this layer. What is added below it
// cannot be taken off, so a hop away from home is then refused with [ErrCredentialBelow].
//
// It is safe for concurrent use. Set its fields before the first request.
type Transport struct {
	Next   http.RoundTripper // nil means http.DefaultTransport
	Policy Policy            // not set means SameHost(10)
	// SensitiveHeaders are credentials whose names do not say so. They match in any letter case.
	SensitiveHeaders []string
	// Logger gets a warning, at most once a minute for an origin, when the default policy or a credential
	// added below stops a hop. Nil means the logger of the steady.Transport's pool or
	// retry layer, if one is set, and otherwise slog.Default().
	Logger *slog.Logger

	warnings  layer.Warnings
	lastAdded atomic.Uint64 // the hash of a credential that middleware below added
}

// New returns a transport with the policy SameHost(10).
func New(next http.RoundTripper) *Transport { return &Transport{Next: next, Policy: defaultPolicy} }

// state is what one Transport adds to a [layer.Chain]. It never changes once a response carries it.
type state struct {
	route
	cookies cookieLog
	body    *keptBody
	verdict error
}

// Verdict implements [layer.LayerState].
func (s *state) Verdict() error { return s.verdict }

// statesIn returns the state of each Transport that a redirect passed, the outermost first.
func statesIn(chain layer.Chain) (states []*state) {
	for _, entry := range chain.Layers {
		if s, ok := entry.(*state); ok {
			states = append(states, s)
		}
	}
	return states
}

// stateIn returns t's state, or else that of the outermost layer, or nil.
func (t *Transport) stateIn(chain layer.Chain) (found *state) {
	for i, s := range statesIn(chain) {
		if s.owner == t {
			return s
		}
		if i == 0 {
			found = s
		}
	}
	return found
}

// RoundTrip implements [http.RoundTripper]. For a hop that it refuses, it sends
// nothing, and returns the redirect again in a form that makes the client stop.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	policy := t.policyFor(req)
	switch {
	case policy.limit < 0:
		return layer.Refuse(req, fmt.Errorf("redirect: the limit in %v is negative", policy))
	case req.URL == nil:
		return layer.Refuse(req, layer.ErrNilURL)
	case req.Response == nil:
		return t.send(req, t.startRoute(policy, req), cookieLog{})
	}
	return t.roundTripHop(req, policy)
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

func (t *Transport) policyFor(req *http.Request) Policy {
	override, _ := req.Context().Value(policyKey{}).(Policy)
	own := cmp.Or(t.Policy, defaultPolicy)
	if download, ok := layer.SettingsOf(req).RedirectOverride.(*Transport); ok {
		if download.Policy.reach != notSet {
			override = Policy{}
		}
		if download == t {
			own = cmp.Or(t.Policy, AnyHost(defaultLimit))
		} else if own == defaultPolicy {
			own = AnyHost(math.MaxInt)
		}
	}
	return cmp.Or(override, own)
}

// roundTripHop takes a request that has a Response: a hop, or a copy of one that the caller uses again.
func (t *Transport) roundTripHop(req *http.Request, policy Policy) (*http.Response, error) {
	chain := layer.ChainOf(req.Response)
	followed, sameURL := chain.Followed(req.URL)
	if followed && !sameURL {
		fresh := new(*req)
		fresh.Response = nil
		return t.send(fresh, t.startRoute(policy, fresh), cookieLog{})
	}
	before := t.stateIn(chain)
	if before == nil || before.owner != t && !followed {
		kept, _ := req.Response.Body.(*keptBody)
		return repeatRedirect(req, kept, ErrUntracked), nil
	}
	switch err := before.check(req.Response.StatusCode, req.URL); {
	case errors.Is(err, ErrTooMany):
		return layer.Refuse(req, err)
	case err != nil:
		before.warn(req, err)
		return repeatRedirect(req, before.body, err), nil
	}
	hop, err := before.nextRequest(req, chain)
	if err != nil {
		return nil, err
	}
	r := before.extend(hop)
	if r.owner != t { // The caller sends it again through another client.
		r.owner, r.policy = t, policy
	}
	t.stripCredentials(hop, r)
	if r.leftHome {
		if cookies := before.cookies.allowedAway(req, chain.Jar); len(cookies) > 0 {
			hop.Header.Set("Cookie", strings.Join(cookies, "; "))
		}
	}
	resp, err := t.send(hop, r, before.cookies)
	if !followed {
		chain.MarkFollowed(req.URL)
	}
	if err != nil {
		return nil, err
	}
	if !followed {
		chain.MarkFollowed(resp.Request.URL) // Middleware below may have changed it, and the caller sees this one.
	}
	if r.leftHome && overridesHost(req) {
		resp.Header.Del("Set-Cookie") // The Jar would file them under the home host.
	}
	return resp, nil
}

// nextRequest returns a copy of the client's hop, with the right fragment, method and body.
func (r route) nextRequest(req *http.Request, chain layer.Chain) (*http.Request, error) {
	hop := new(*req)
	hop.URL, hop.Header = withFragment(req.URL, r.last.URL), layer.CloneHeader(req.Header)
	if chain.MethodFixed {
		return hop, nil
	}
	// Only this copy is right, so it gets a Response of its own.
	hop.Response = new(*req.Response)
	layer.UpdateChain(hop.Response, hop, func(c *layer.Chain) { c.MethodFixed = true })
	needsBody := r.fixMethod(hop)
	if needsBody {
		return hop, fetchBody(hop)
	}
	return hop, nil
}

// send passes req on, and readies a redirect for the client to follow.
func (t *Transport) send(req *http.Request, r route, cookies cookieLog) (*http.Response, error) {
	var passed *passedDown
	sent := req
	if hasMiddleware(t.Next) {
		passed = snapshot(req)
		sent = passed.traced(req)
	}
	resp, err := layer.OrDefault(t.Next).RoundTrip(sent)
	if err := layer.CheckResponse(req, resp, err); err != nil {
		return nil, err
	}
	layer.Restore(resp, req, sent)
	if passed != nil && resp.Request != req {
		t.rememberAdded(resp.Request.Header, passed.fields)
	}
	if layer.IsRedirect(resp) {
		t.record(resp, &state{route: r, cookies: cookies}, passed)
	}
	return resp, nil
}

// record completes s with what resp, a redirect, shows, and adds it to resp's chain. passed is nil without middleware below.
func (t *Transport) record(resp *http.Response, s *state, passed *passedDown) {
	if passed == nil && resp.Request != s.last {
		passed = snapshot(s.last) // An http.Transport may have middleware behind RegisterProtocol.
	}
	var below []*state
	layer.UpdateChain(resp, s.last, func(c *layer.Chain) {
		below = statesIn(*c)
		c.Layers = append([]layer.LayerState{s}, c.Layers...)
	})
	if passed != nil && s.addedBelow == "" {
		s.addedBelow = t.credentialAdded(resp, passed, below)
	}
	s.cookies = s.cookies.with(s.route, resp)
	s.body = &keptBody{req: s.last, inner: resp.Body}
	resp.Body = s.body
	target, err := normalizeLocation(resp, s.last.URL)
	if err == nil {
		s.verdict = s.check(resp.StatusCode, target)
		s.body.wanted.Store(s.verdict != nil)
	} else if s.policy.reach == never {
		hideLocation(resp.Header) // http.Client would fail on it before it asks anyone.
	}
}
