package redirect

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
)

// Transport judges each hop of a redirect before it goes to Next.
//
// Credentials go on only to the same host and port, or from http to https on
// the same host; once a chain has left home they stay off. Put middleware that
// adds credentials above this layer: what is added below it cannot be taken off.
//
// It is safe for concurrent use. Set its fields before the first request.
type Transport struct {
	Next   http.RoundTripper // nil means http.DefaultTransport
	Policy Policy            // not set means SameHost(10)
	// SensitiveHeaders are kept at home like Authorization and Cookie. They match in any letter case.
	SensitiveHeaders []string
}

// New returns a transport with the policy SameHost(10).
func New(next http.RoundTripper) *Transport {
	return &Transport{Next: next, Policy: SameHost(defaultLimit)}
}

// state is the note that one Transport leaves on a redirect for the hop that follows.
type state struct {
	owner *Transport
	chain
	cookies cookieLog
	body    *keptBody
	verdict error // on the hop to the Location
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
		return t.send(req, startChain(policy, req), cookieLog{})
	}
	for before := range layer.Notes[*state](req.Response) {
		if before.owner == t {
			return t.sendHop(req, before)
		}
	}
	kept, _ := req.Response.Body.(*keptBody)
	return handBack(req, kept, ErrUntracked), nil
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

func (t *Transport) policyFor(req *http.Request) Policy {
	override, set := req.Context().Value(policyKey{}).(Policy)
	if set && layer.Insists(req.Context(), t) {
		override = Policy{}
	}
	switch judge := layer.SettingsOf(req).Judge; {
	case judge == t:
		return cmp.Or(t.Policy, override, AnyHost(defaultLimit))
	case judge != nil && cmp.Or(t.Policy, SameHost(defaultLimit)) == SameHost(defaultLimit):
		return cmp.Or(override, AnyHost(math.MaxInt))
	}
	return cmp.Or(override, t.Policy, SameHost(defaultLimit))
}

func (t *Transport) sendHop(req *http.Request, before *state) (*http.Response, error) {
	if err := before.judge(req.Response.StatusCode, req.URL); errors.Is(err, ErrTooMany) {
		return layer.Refuse(req, err)
	} else if err != nil {
		return handBack(req, before.body, err), nil
	}
	hop := new(*req)
	if hop.Header = req.Header.Clone(); hop.Header == nil {
		hop.Header = http.Header{}
	}
	hop.URL = withFragment(hop.URL, before.last.URL)
	if _, done := layer.Note[mended](req.Response); !done {
		if before.mendMethod(hop) {
			if err := fetchBody(hop); err != nil {
				return nil, err
			}
		}
		layer.Annotate(hop, mended{})
	}
	c := before.extend(hop)
	if t.stripCredentials(hop, c); c.left {
		if cookies := before.cookies.fromJar(req); len(cookies) > 0 {
			hop.Header.Set("Cookie", strings.Join(cookies, "; "))
		}
	}
	resp, err := t.send(hop, c, before.cookies)
	if err == nil && c.left && overridesHost(req) {
		resp.Header.Del("Set-Cookie") // The Jar would file them under the home host.
	}
	return resp, err
}

// send passes req on, and readies a redirect for the client to follow.
func (t *Transport) send(req *http.Request, c chain, cookies cookieLog) (*http.Response, error) {
	resp, err := layer.OrDefault(t.Next).RoundTrip(req)
	if err := layer.CheckResponse(req, resp, err); err != nil {
		return nil, err
	}
	if !layer.IsRedirect(resp) {
		return resp, nil
	}
	s := &state{owner: t, chain: c, cookies: cookies.with(c, resp), body: &keptBody{req: req, inner: resp.Body}}
	resp.Body = s.body
	layer.Leave(resp, req, s)
	target, err := tidyLocation(resp, req.URL)
	if err == nil {
		s.verdict = s.judge(resp.StatusCode, target)
		s.body.wanted.Store(s.verdict != nil)
	} else if c.policy.reach == never {
		hideLocation(resp.Header) // http.Client would fail on it before it asks anyone.
	}
	return resp, nil
}

// mended is the note that a hop's method and body are as they are meant to be.
type mended struct{}

// refused is the note on a response whose hop was refused.
type refused struct{ reason error }

// handBack answers a refused hop with the redirect that led to it. An empty
// first Location is the one thing that makes http.Client stop. Set-Cookie is
// left out: the Jar has had it, and would now file it under the refused host.
func handBack(hop *http.Request, kept *keptBody, reason error) *http.Response {
	body.Discard(hop)
	resp := new(*hop.Response)
	if resp.Header = resp.Header.Clone(); resp.Header == nil {
		resp.Header = http.Header{}
	}
	resp.Header.Del("Set-Cookie")
	hideLocation(resp.Header)
	if resp.Body = kept.again(); resp.ContentLength == 0 {
		resp.Body = http.NoBody
	}
	layer.Leave(resp, hop, refused{reason})
	return resp
}

// Refusal returns why resp, a redirect, was not followed: an error that matches
// [ErrPolicy], [ErrInsecure], [ErrStreamedBody], [ErrUntracked], [ErrTooMany] or
// [http.ErrNoLocation], or one for a malformed Location. It returns nil for any
// other response, and for a redirect that no [Transport] objects to.
func Refusal(resp *http.Response) error {
	if note, found := layer.Note[refused](resp); found {
		return note.reason
	}
	if resp == nil || !layer.IsRedirectStatus(resp.StatusCode) {
		return nil
	}
	if _, err := Location(resp); err != nil {
		return err
	}
	return strictest(resp)
}

// strictest returns the first objection of any layer that resp came through.
func strictest(resp *http.Response) error {
	for s := range layer.Notes[*state](resp) {
		if s.verdict != nil {
			return s.verdict
		}
	}
	return nil
}
