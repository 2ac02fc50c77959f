package redirect

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// bodyHeaders describe a body, and go or stay with it (RFC 9110, section 15.4).
var bodyHeaders = []string{
	"Content-Type", "Content-Encoding", "Content-Language", "Content-Location", "Content-Length",
	"Content-Md5", "Content-Digest", "Digest", "Expect",
}

// chain is a request and its hops so far. A value never changes once a response carries it.
type chain struct {
	policy  Policy
	first   *http.Request
	last    *http.Request // as it was sent
	hops    int
	left    bool // some hop went where credentials may not
	demoted bool // some redirect was a 301 or 302, where http.Client turns any method into GET
	moved   bool // some hop changed the scheme, host or port
}

func startChain(policy Policy, req *http.Request) chain {
	return chain{policy: policy, first: req, last: req}
}

// judge returns why the hop to target, after a response with this status, is refused.
func (c chain) judge(status int, target *url.URL) error {
	_, keepsBody := c.nextMethod(status)
	switch {
	case c.policy.reach == never:
		return fmt.Errorf("%w: %v", ErrPolicy, c.policy)
	case target.Scheme != "https" && (target.Scheme != "http" || c.last.URL.Scheme == "https"):
		return ErrInsecure
	case c.policy.reach == sameHost && origin.Of(target).Host != origin.Of(c.first.URL).Host:
		return fmt.Errorf("%w: %v, and %s is another host", ErrPolicy, c.policy, target.Hostname())
	// http.Client looks at the first request's body even when an earlier hop has dropped it.
	case keepsBody && !body.Replayable(c.last), status >= http.StatusTemporaryRedirect && !body.Replayable(c.first):
		return ErrStreamedBody
	case c.hops >= c.policy.limit:
		return layer.TooManyRedirects(c.policy.limit)
	}
	return nil
}

// extend returns the chain with hop as its last request.
func (c chain) extend(hop *http.Request) chain {
	if from, to := origin.Of(c.last.URL), origin.Of(hop.URL); from != to {
		upgrade := from.Host == to.Host && from.Scheme == "http" && to.Scheme == "https"
		c.moved, c.left = true, c.left || !upgrade
	}
	c.last, c.hops, c.demoted = hop, c.hops+1, c.demotes(hop)
	return c
}

func (c chain) demotes(hop *http.Request) bool {
	return c.demoted || hop.Response != nil && hop.Response.StatusCode < http.StatusSeeOther
}

// nextMethod returns the method of the hop after this status, and whether it has a body.
func (c chain) nextMethod(status int) (method string, keepsBody bool) {
	switch method = c.last.Method; {
	case status == http.StatusSeeOther && method == http.MethodHead:
		return method, false
	case method == "":
		method = http.MethodGet
	case method == http.MethodPost && (status == http.StatusMovedPermanently || status == http.StatusFound):
		return http.MethodGet, false
	}
	if status == http.StatusSeeOther {
		return http.MethodGet, false
	}
	return method, body.Present(c.last)
}

// mendMethod gives hop the method and body headers that http.Client dropped: it
// turns PUT, PATCH and DELETE into GET on 301 and 302. A hop that a caller's
// CheckRedirect gave another method is left alone. It reports whether hop
// still needs its body from GetBody.
func (c chain) mendMethod(hop *http.Request) (needsBody bool) {
	method, keepsBody := c.nextMethod(hop.Response.StatusCode)
	if body.Present(hop) || hop.Method != method && (hop.Method != http.MethodGet || !c.demotes(hop)) {
		return false
	}
	hop.Method = method
	if !keepsBody {
		if body.Present(c.first) {
			removeHeaders(hop.Header, bodyHeaders...)
		}
		return false
	}
	for name, values := range c.last.Header {
		if listed(bodyHeaders, name) {
			hop.Header[name] = values
		}
	}
	hop.GetBody, hop.ContentLength = c.last.GetBody, c.last.ContentLength
	return true
}

func fetchBody(hop *http.Request) (err error) {
	if hop.Body, err = hop.GetBody(); err != nil {
		hop.Body = nil
		return fmt.Errorf("redirect: getting the request's body again: %w", err)
	}
	return nil
}
