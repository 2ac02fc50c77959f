package redirect

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// bodyHeaders describe a body, and go or stay with it (RFC 9110, section 15.4).
var bodyHeaders = []string{
	"Content-Type", "Content-Encoding", "Content-Language", "Content-Location", "Content-Length",
	"Content-Md5", "Content-Digest", "Digest", "Expect",
}

// route is a request and its hops so far, as one Transport judges them.
type route struct {
	owner       *Transport
	policy      Policy
	first       *http.Request
	last        *http.Request // as it was sent
	hops        int
	leftHome    bool   // some hop went where credentials may not
	methodReset bool   // some redirect was a 301 or 302, where http.Client turns any method into GET
	moved       bool   // some hop changed the scheme, host or port
	addedBelow  string // names a credential that middleware below the owner added to some request
}

func (t *Transport) startRoute(policy Policy, req *http.Request) route {
	return route{owner: t, policy: policy, first: req, last: req}
}

// check returns why the hop to target, after a response with this status, is refused.
func (r route) check(status int, target *url.URL) error {
	_, keepsBody := r.nextMethod(status)
	switch {
	case r.policy.reach == never:
		return fmt.Errorf("%w: %v", ErrPolicy, r.policy)
	case target.Scheme != "https" && (target.Scheme != "http" || r.last.URL.Scheme == "https"):
		return ErrInsecure
	case r.policy.reach == sameHost && hostName(target) != hostName(r.first.URL):
		return fmt.Errorf("%w: %v, and %s is another host", ErrPolicy, r.policy, target.Hostname())
	case r.addedBelow != "" && !sharesCredentials(r.last.URL, target):
		return fmt.Errorf("%w (it adds %s)", ErrCredentialBelow, r.addedBelow)
	// http.Client looks at the first request's body even when an earlier hop has dropped it.
	case keepsBody && !body.Replayable(r.last), status >= http.StatusTemporaryRedirect && !body.Replayable(r.first):
		return ErrStreamedBody
	case r.hops >= r.policy.limit:
		return layer.TooManyRedirects(r.policy.limit)
	}
	return nil
}

// hostName leaves out a trailing dot. That is enough to follow a redirect, though not to
// send credentials: a resolver may complete a name without the dot to another machine's.
func hostName(u *url.URL) string { return strings.TrimSuffix(origin.Of(u).Host, ".") }

// extend returns the route with hop as its last request.
func (r route) extend(hop *http.Request) route {
	r.moved = r.moved || origin.Of(r.last.URL) != origin.Of(hop.URL)
	r.leftHome = r.leftHome || !sharesCredentials(r.last.URL, hop.URL)
	r.last, r.hops, r.methodReset = hop, r.hops+1, r.resetsMethod(hop)
	return r
}

func (r route) resetsMethod(hop *http.Request) bool {
	return r.methodReset || hop.Response != nil && hop.Response.StatusCode < http.StatusSeeOther
}

// nextMethod returns the method of the hop after this status, and whether it has a body.
func (r route) nextMethod(status int) (method string, keepsBody bool) {
	method = r.last.Method
	switch {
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
	return method, body.Present(r.last)
}

// fixMethod gives hop the method and body headers that http.Client dropped: it
// turns PUT, PATCH and DELETE into GET on 301 and 302. A hop that a caller's
// CheckRedirect gave another method is left alone. It reports whether hop
// still needs its body from GetBody.
func (r route) fixMethod(hop *http.Request) (needsBody bool) {
	method, keepsBody := r.nextMethod(hop.Response.StatusCode)
	if body.Present(hop) || hop.Method != method && (hop.Method != http.MethodGet || !r.resetsMethod(hop)) {
		return false
	}
	hop.Method = method
	if !keepsBody {
		if body.Present(r.first) {
			layer.DeleteHeaders(hop.Header, bodyHeaders...)
		}
		return false
	}
	for name, values := range r.last.Header {
		if listed(bodyHeaders, name) {
			hop.Header[name] = values
		}
	}
	hop.GetBody, hop.ContentLength = r.last.GetBody, r.last.ContentLength
	return true
}

func fetchBody(hop *http.Request) (err error) {
	hop.Body, err = hop.GetBody()
	if err != nil {
		hop.Body = nil
		return fmt.Errorf("redirect: getting the request's body again: %w", err)
	}
	return nil
}
