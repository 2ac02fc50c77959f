package redirect

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/replay"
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
	override, _ := req.Context().Value(policyKey{}).(Policy)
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
	if before.mendMethod(hop) {
		if err := fetchBody(hop); err != nil {
			return nil, err
		}
	}
	c := before.extend(hop)
	t.stripCredentials(hop, c, before.cookies.jarTest(req))
	resp, err := t.send(hop, c, before.cookies)
	if err == nil && c.left && overridesHost(req) {
		resp.Header.Del("Set-Cookie") // The Jar would file them under the home host.
	}
	return resp, err
}

// send passes req on, and readies a redirect for the client to follow.
func (t *Transport) send(req *http.Request, c chain, cookies cookieLog) (*http.Response, error) {
	resp, err := layer.Send(t.Next, req)
	if err != nil || !layer.IsRedirect(resp) {
		return resp, err
	}
	s := &state{owner: t, chain: c, cookies: cookies.with(c, resp), body: &keptBody{req: req, inner: resp.Body}}
	resp.Body = s.body
	layer.Leave(resp, req, s)
	target, err := tidyLocation(resp, req.URL)
	if err == nil {
		s.body.wanted.Store(s.judge(resp.StatusCode, target) != nil)
	} else if c.policy.reach == never {
		hideLocation(resp.Header) // http.Client would fail on it before it asks anyone.
	}
	return resp, nil
}

// refused is the note on a response whose hop was refused.
type refused struct{ reason error }

// handBack answers a refused hop with the redirect that led to it. An empty
// first Location is the one thing that makes http.Client stop. Set-Cookie is
// left out: the Jar has had it, and would now file it under the refused host.
func handBack(hop *http.Request, body *keptBody, reason error) *http.Response {
	replay.CloseBody(hop)
	resp := new(*hop.Response)
	if resp.Header = resp.Header.Clone(); resp.Header == nil {
		resp.Header = http.Header{}
	}
	resp.Header.Del("Set-Cookie")
	hideLocation(resp.Header)
	if resp.Body = body.again(); resp.ContentLength == 0 {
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
	for note := range layer.Notes[refused](resp) {
		return note.reason
	}
	if resp == nil || !layer.IsRedirectStatus(resp.StatusCode) {
		return nil
	}
	target, err := Location(resp)
	if err != nil {
		return err
	}
	return judgeAll(resp, target)
}

// judgeAll asks every layer that resp came through, so that the strictest wins.
func judgeAll(resp *http.Response, target *url.URL) error {
	for s := range layer.Notes[*state](resp) {
		if err := s.judge(resp.StatusCode, target); err != nil {
			return err
		}
	}
	return nil
}
