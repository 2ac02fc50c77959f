package steady

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const errTimeout = fault.Timeout("steady: Timeout exceeded: timeout awaiting response headers")

// chainDeadline is the note that carries a Timeout from a redirect to its hop.
type chainDeadline struct {
	owner *Transport
	at    time.Time // zero once the hop has been sent
}

// roundTripInTime cancels the request from a timer, which the head stops. A
// context's deadline would go on to kill the body.
func (t *Transport) roundTripInTime(req *http.Request) (*http.Response, error) {
	deadline := t.deadlineFor(req)
	left := time.Until(deadline)
	if left <= 0 {
		return layer.Refuse(req, errTimeout)
	}
	call := layer.BeginCancelable(req.WithContext(abort.WithHeadDeadline(req.Context(), deadline)))
	if call.HeadDeadline.IsZero() || deadline.Before(call.HeadDeadline) {
		call.HeadDeadline = deadline
	}
	if req.Response != nil {
		layer.Annotate(call.Request, chainDeadline{owner: t})
	}
	timer := time.AfterFunc(left, func() { call.Cancel(errTimeout) })
	resp, err := t.top().RoundTrip(call.Request)
	inTime := timer.Stop()
	resp, err = call.End(resp, err)
	if !inTime && !errors.Is(err, errTimeout) {
		if err == nil {
			_ = resp.Body.Close()
		}
		return nil, errTimeout
	}
	if err == nil && layer.IsRedirect(resp) {
		layer.Leave(resp, req, chainDeadline{t, deadline})
	}
	return resp, err
}

func (t *Transport) deadlineFor(req *http.Request) time.Time {
	for note := range layer.Notes[chainDeadline](req.Response) {
		if note.owner == t && note.at.IsZero() {
			break
		} else if note.owner == t {
			return note.at
		}
	}
	return time.Now().Add(t.Timeout)
}
