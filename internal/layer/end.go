package layer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
)

// errCanceled is the cause when Request.Cancel was closed. The text is net/http's.
var errCanceled = errors.New("net/http: request canceled")

// clientTimerLag bounds the wait for http.Client to notice its own Timeout.
const clientTimerLag = time.Millisecond

func cancelChannel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // Deprecated, yet http.Client sets it.
}

func setCancelChannel(req *http.Request, c <-chan struct{}) {
	req.Cancel = c //nolint:staticcheck // As above.
}

func watchCancel(ctx context.Context, channel <-chan struct{}, cancel context.CancelCauseFunc) {
	select {
	case <-ctx.Done():
	case <-channel:
		// http.Client's Timeout is also the context's deadline, which makes the better cause.
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) > 0 {
			cancel(errCanceled)
		}
	}
}

// Cancel ends the Request of a Call from [BeginCancelable], its upload and its body included.
func (c *Call) Cancel(cause error) { c.cancel(cause) }

// End takes what the next RoundTripper returned for c.Request, and returns it as the
// answer to the original. The context is let go once the response and any upload have ended.
func (c *Call) End(resp *http.Response, err error) (*http.Response, error) {
	if err = CheckResponse(c.Request, resp, err); err != nil {
		if c.cancel != nil {
			err = c.explain(err)
			c.cancel(err)
		}
		return nil, err
	}
	Restore(resp, c.original, c.Request)
	if c.cancel == nil {
		return resp, nil
	}
	if _, buffered := body.BufferedLen(resp.Body); buffered && c.holds.Load() == 1 {
		c.release()
	} else {
		WrapBody(resp, &callBody{inner: resp.Body, call: c})
	}
	return resp, nil
}

// explain restores the cause of a cancellation, which not every transport reports.
func (c *Call) explain(err error) error {
	ended := c.ctx.Err()
	if ended == nil {
		return err
	}
	if c.watchesCancel && errors.Is(ended, context.DeadlineExceeded) {
		// http.Client says "Client.Timeout exceeded" only once its own timer has fired.
		Wait(context.Background(), cancelChannel(c.original), clientTimerLag)
	}
	if cause := context.Cause(&c.ctx); errors.Is(err, ended) && !errors.Is(err, cause) {
		return cause
	}
	return err
}

func (c *Call) release() {
	if c.cancel != nil && c.holds.Add(-1) == 0 {
		c.cancel(nil)
	}
}

// callBody lets go of its Call's context when it ends.
type callBody struct {
	inner    io.ReadCloser
	call     *Call
	released atomic.Bool
	failed   bool
}

func (b *callBody) Read(p []byte) (int, error) {
	n, err := b.inner.Read(p)
	if err == io.EOF {
		b.release()
	} else if err != nil && !b.failed {
		b.failed = true
		err = b.call.explain(err)
	}
	return n, err
}

func (b *callBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *callBody) Close() error {
	defer b.release()
	if b.call.ctx.Err() == nil {
		b.call.closed.Store(true)
	}
	return b.inner.Close()
}

func (b *callBody) release() {
	if !b.released.Swap(true) {
		b.call.release()
	}
}

// WatchUpload runs f on another goroutine when the request with this context ends. Until
// stop is called, the end of the response is not the end of the request. Call stop once.
func WatchUpload(ctx context.Context, f func()) (stop func()) {
	nearest := nearestCall(ctx)
	for c := nearest; c != nil; c = c.parent {
		c.holds.Add(1)
	}
	stopped := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		if !Wait(context.Background(), stopped, nearest.timeLeft(ctx)) {
			f()
		}
	})
	return func() {
		unwatch()
		close(stopped)
		for c := nearest; c != nil; c = c.parent {
			c.release()
		}
	}
}

// timeLeft is 0 unless ctx has ended only because an http.Client with a Timeout
// cancels it as the body is closed. An upload may use the rest of that Timeout.
func (c *Call) timeLeft(ctx context.Context) time.Duration {
	deadline, limited := ctx.Deadline()
	for ; c != nil && limited; c = c.parent {
		if c.watchesCancel && c.closed.Load() {
			return time.Until(deadline)
		}
	}
	return 0
}
