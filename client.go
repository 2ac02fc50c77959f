package steady

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/pool"
)

// Client returns a new client over t, with a CheckRedirect that applies t's
// redirect policy. To add middleware above t, wrap the client's Transport.
func (t *Transport) Client() *http.Client {
	c := &http.Client{Transport: t}
	c.CheckRedirect = redirectCheck{t, c, nil}.run
	return c
}

// Install upgrades c in place, and returns its new Transport for tuning. Call it
// before c's first request. c keeps its Jar, Timeout and CheckRedirect.
//
// An *http.Transport is replaced by a pool with the same settings ([pool.From]), which
// unlike [New] has no limit of 6 connections. Any other RoundTripper is wrapped ([Wrap]), and
// Pool is then nil. A Transport of this package is kept, so a second call changes nothing.
// A nil c.Transport stands for
// http.DefaultTransport, which is not changed. Install(nil) is New().
func Install(c *http.Client) *Transport {
	if c == nil {
		return New()
	}
	var t *Transport
	switch current := layer.OrDefault(c.Transport).(type) {
	case *Transport:
		t = current
	case *http.Transport:
		t = overPool(pool.From(current))
	default:
		t = Wrap(current)
	}
	// A function cannot be recognised, so t remembers the client. To wrap our own check once more is harmless.
	last := t.installedOn.Swap(c)
	if last == c && c.Transport == t && c.CheckRedirect != nil {
		return t
	}
	c.Transport, c.CheckRedirect = t, redirectCheck{t, c, c.CheckRedirect}.run
	return t
}

// redirectCheck looks at the transport and the client at each hop, since both may be tuned later.
type redirectCheck struct {
	transport *Transport
	client    *http.Client
	own       layer.RedirectCheck // the client's, from before
}

func (r redirectCheck) run(hop *http.Request, via []*http.Request) error {
	if r.transport.Redirect == nil {
		return layer.CheckOf(&http.Client{CheckRedirect: r.own})(hop, via)
	}
	return r.transport.Redirect.CheckRedirect(r.client.Jar, r.own)(hop, via)
}
