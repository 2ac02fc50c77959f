// Package abort answers whether, why and when a request is over. A request
// ends through its context or through Request.Cancel, which http.Client sets
// for its Timeout.
package abort

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"
)

// ErrCanceled is the cause when Request.Cancel was closed. The text is net/http's.
var ErrCanceled = errors.New("net/http: request canceled")

// clientTimerLag bounds how long after the context's deadline http.Client's
// own timer for the same instant may fire.
const clientTimerLag = 5 * time.Millisecond

// Channel returns req.Cancel, which may be nil.
func Channel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // Deprecated, yet http.Client sets it.
}

// Cause returns why req is over, or nil while it lives.
func Cause(req *http.Request) error {
	ctx, cancel := req.Context(), Channel(req)
	if err := ctx.Err(); err != nil {
		if cancel != nil && errors.Is(err, context.DeadlineExceeded) {
			// http.Client says "Client.Timeout exceeded" only once its timer has fired.
			select {
			case <-cancel:
			case <-time.After(clientTimerLag):
			}
		}
		return context.Cause(ctx)
	}
	select {
	case <-cancel:
		return ErrCanceled
	default:
		return nil
	}
}

// Watch runs f on another goroutine when req ends. Call stop at most once; it
// reports whether it kept f from running.
func Watch(req *http.Request, f func()) (stop func() bool) {
	ctx, cancel := req.Context(), Channel(req)
	switch {
	case cancel != nil:
		return watchBoth(ctx.Done(), cancel, f)
	case ctx.Done() != nil:
		return context.AfterFunc(ctx, f)
	}
	return func() bool { return true }
}

func watchBoth(done, cancel <-chan struct{}, f func()) (stop func() bool) {
	var decided atomic.Bool
	stopped := make(chan struct{})
	go func() {
		select {
		case <-stopped:
			return
		case <-done:
		case <-cancel:
		}
		if !decided.Swap(true) {
			f()
		}
	}()
	return func() bool {
		close(stopped)
		return !decided.Swap(true)
	}
}
