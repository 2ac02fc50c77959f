package redirect

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
)

// approval is the note that CheckRedirect leaves for the layers below.
type approval struct {
	hop *http.Request // the client's own, before any middleware
	jar http.CookieJar
}

// CheckRedirect returns a function for the CheckRedirect field of a client that
// uses t. The layer works without it; with it, a refused redirect reaches the
// caller unchanged, the policy's limit replaces the client's, and a redirect's
// own body is never waited for.
//
// jar is the client's Jar. next is its own CheckRedirect, which runs for each
// hop that t allows and sees the method that will be sent. Both may be nil.
func (t *Transport) CheckRedirect(jar http.CookieJar, next func(*http.Request, []*http.Request) error) func(*http.Request, []*http.Request) error {
	return func(hop *http.Request, via []*http.Request) error {
		if len(via) == 0 || hop.Response == nil {
			return ErrUntracked
		}
		for s := range layer.Notes[*state](hop.Response) {
			s.body.wanted.Store(false) // A refusal from here on hands over the body itself.
		}
		err := t.approve(hop, via, jar, next)
		if err == http.ErrUseLastResponse { //nolint:errorlint // http.Client compares it so.
			body.Discard(hop)
		} else if err != nil {
			_ = hop.Response.Body.Close() // http.Client would wait for it first.
		}
		return err
	}
}

func (t *Transport) approve(hop *http.Request, via []*http.Request, jar http.CookieJar, next layer.RedirectCheck) error {
	before := startChain(t.policyFor(hop), via[0])
	for _, earlier := range via[1:] {
		before = before.extend(earlier)
	}
	if err := stopIfRefused(before, hop); err != nil {
		return err
	}
	needsBody := before.mendMethod(hop)
	method := hop.Method
	if next != nil {
		if err := next(hop, via); err != nil {
			return err
		}
		if err := stopIfRefused(before, hop); err != nil { // next may have changed the URL.
			return err
		}
	}
	layer.Leave(hop.Response, before.last, mended{})
	if before.extend(hop).left {
		stripAddress(hop)
		hop.Header = hop.Header.Clone()     // next may have given hop the caller's own.
		removeHeaders(hop.Header, "Cookie") // The Jar adds its own after this.
		layer.Leave(hop.Response, before.last, approval{hop, jar})
	}
	_ = hop.Response.Body.Close()
	if needsBody && hop.Method == method && !body.Present(hop) && hop.GetBody != nil {
		return fetchBody(hop)
	}
	return nil
}

func stopIfRefused(before chain, hop *http.Request) error {
	reason := cmp.Or(before.judge(hop.Response.StatusCode, hop.URL), strictest(hop.Response))
	if reason == nil || errors.Is(reason, ErrTooMany) {
		return reason
	}
	layer.Leave(hop.Response, before.last, refused{reason})
	return http.ErrUseLastResponse
}
