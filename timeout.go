package steady

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const errTimeout = fault.Timeout("steady: Timeout exceeded: timeout awaiting response headers")

// roundTripInTime gives a request and its hops one Timeout together. A hop that is sent again gets a new one.
func (t *Transport) roundTripInTime(req *http.Request) (*http.Response, error) {
	started, chain := time.Now(), layer.ChainOf(req.Response)
	if followed, _ := chain.Followed(req.URL); !followed && !chain.Started.IsZero() {
		started = chain.Started
		defer chain.MarkFollowed(req.URL)
	}
	resp, err := sendBefore(started.Add(t.Timeout), t.top(), req)
	if err == nil && layer.IsRedirect(resp) {
		layer.UpdateChain(resp, req, func(c *layer.Chain) { c.Started = started })
	}
	return resp, err
}

// sendBefore cancels the request from a timer, which the head stops. A
// context's deadline would go on to kill the body.
func sendBefore(deadline time.Time, next http.RoundTripper, req *http.Request) (*http.Response, error) {
	left := time.Until(deadline)
	if left <= 0 {
		return layer.Refuse(req, errTimeout)
	}
	call := layer.BeginCancelable(req)
	if call.HeadDeadline.IsZero() || deadline.Before(call.HeadDeadline) {
		call.HeadDeadline = deadline
	}
	timer := time.AfterFunc(left, func() { call.Cancel(errTimeout) })
	resp, err := next.RoundTrip(call.Request)
	inTime := timer.Stop()
	resp, err = call.End(resp, err)
	if inTime || errors.Is(err, errTimeout) {
		return resp, err
	}
	if err == nil {
		_ = resp.Body.Close()
	}
	return nil, errTimeout
}
