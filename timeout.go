package steady

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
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
	ctx, cancel := context.WithCancelCause(abort.WithHeadDeadline(req.Context(), deadline))
	timer := time.AfterFunc(left, func() { cancel(errTimeout) })
	sent := req.WithContext(ctx)
	if sent.Response != nil {
		layer.Annotate(sent, chainDeadline{owner: t})
	}
	resp, err := t.top().RoundTrip(sent)
	err = layer.CheckResponse(sent, resp, err)
	if expired := !timer.Stop(); expired && !errors.Is(err, errTimeout) {
		if err == nil {
			_ = resp.Body.Close()
		}
		err = errTimeout // net/http's HTTP/2 reports a cancellation without its cause.
	}
	if err != nil {
		cancel(err)
		return nil, err
	}
	if layer.Restore(resp, req, sent); layer.IsRedirect(resp) {
		layer.Leave(resp, req, chainDeadline{t, deadline})
	}
	if _, arrived := body.BufferedLen(resp.Body); arrived {
		cancel(nil)
	} else {
		layer.WrapBody(resp, &releasingBody{resp.Body, cancel})
	}
	return resp, nil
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

// releasingBody lets go of its request's context when it ends.
type releasingBody struct {
	inner  io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.inner.Read(p)
	if err == io.EOF {
		b.cancel(nil)
	}
	return n, err
}

func (b *releasingBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *releasingBody) Close() error {
	defer b.cancel(nil)
	return b.inner.Close()
}
