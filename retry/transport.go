package retry

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
)

// Transport retries the requests that it passes to Next. It also heals a GET's
// body that breaks part-way, with a Range request, where the rest provably
// belongs to the same version; that spends the same MaxRetries.
// It is safe for concurrent use. Set its fields before the first request.
type Transport struct {
	Next http.RoundTripper // nil means http.DefaultTransport
	Policy

	ledger ledger
}

// New returns a transport with the default [Policy].
func New(next http.RoundTripper) *Transport { return &Transport{Next: next, Policy: defaultPolicy()} }

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.check(); err != nil {
		return layer.Refuse(req, err)
	}
	if req.URL == nil {
		return layer.Refuse(req, layer.ErrNilURL)
	}
	if layer.SettingsOf(req).Retried || layer.OptionsOf(req.Context()).NoRetries {
		return layer.OrDefault(t.Next).RoundTrip(req)
	}
	outer := layer.Begin(req)
	s := sender{policy: &t.Policy, ledger: &t.ledger, req: outer.Request}
	last, retries := s.send(func(call *layer.Call) attempt.Outcome { return t.try(&s, call) })
	if last.Err == nil && retries < t.MaxRetries {
		t.offerHealing(s.req, last.Response, retries)
	}
	return outer.End(last.Response, last.Err)
}

func (t *Transport) try(s *sender, call *layer.Call) attempt.Outcome {
	out := call.Request
	resp, err := layer.OrDefault(t.Next).RoundTrip(out)
	// Next may be a client in disguise, which follows redirects itself.
	var redirected bool
	if resp, err = call.End(resp, err); err == nil {
		redirected = resp.Request != nil && resp.Request.Response != out.Response
	} else {
		_, redirected = errors.AsType[*url.Error](err)
	}
	return attempt.Outcome{Response: resp, Err: err, Again: s.judge(resp, err, redirected)}
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

// Stats returns the counts since the transport was made.
func (t *Transport) Stats() Stats { return t.ledger.stats() }
