package retry

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
)

// Transport retries the requests that it passes to Next. It also heals a GET's
// body that breaks part-way, with a Range request, where the rest provably
// belongs to the same version; that spends the same MaxRetries.
// It is safe for concurrent use. Set its fields before the first request.
type Transport struct {
	Next http.RoundTripper // nil means http.DefaultTransport
	Policy

	shared sharedState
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
	s := t.sender(&t.shared, req)
	s.next = layer.OrDefault(t.Next)
	if s.nested && !t.limitsTime() {
		return s.next.RoundTrip(req)
	}
	last := s.send(atHead)
	if last.Err == nil {
		s.makeResumable(last)
	}
	return s.end(last)
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

// Stats returns the counts since the transport was made.
func (t *Transport) Stats() Stats { return t.shared.stats() }
