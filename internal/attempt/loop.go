// Package attempt is the one retry loop. The retrying transport, its healing
// bodies, DoJSON and downloads each say what a failure is; this package says
// whether and when the next attempt is made.
package attempt

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// What is left of a failed response is read, so that its connection can be
// kept, but only so much and for so long. The time is part of the pause.
const (
	drainBytes    = 64 << 10
	shortestDrain = 20 * time.Millisecond
	longestDrain  = 250 * time.Millisecond
)

// The reasons why a failure that may pass is not retried.
var (
	ErrUnsafe       = errors.New("retry: the request is unsafe to repeat, or its body cannot be had again")
	ErrExhausted    = errors.New("retry: no retries left")
	ErrOverBudget   = errors.New("retry: the origin's retry budget is spent")
	ErrPauseTooLong = errors.New("retry: pause too long for MaxDelay or the deadline")
)

// Outcome is the result of one attempt. With both Response and Err, the response
// is there for what its header says about retrying, and its body is already closed.
type Outcome struct {
	Response *http.Response
	Err      error
	Again    bool          // another attempt may fare better
	Unsafe   bool          // but it must not be made
	Rerouted bool          // it would go to another address, which is not known to be bad
	MinPause time.Duration // asked for by a response other than this one
	Entry    *Entry        // from [StartEntry]; may be nil
}

// A Limiter has the last word on a retry that is otherwise due, and hears why one is not made.
type Limiter interface {
	Allow(req *http.Request, rerouted bool) bool
	GaveUp(reason error)
}

// Loop counts the retries of one request.
type Loop struct {
	Schedule
	Logger  *slog.Logger // may be nil
	Limiter Limiter      // may be nil
	// PastHead frees the loop from a deadline that ends with the response's head.
	PastHead bool

	Retries int // made so far
}

// Run calls try for as long as the last outcome asks for it and the limits
// allow. It returns the last outcome untouched, or the cause if req ends in a pause.
func (l *Loop) Run(req *http.Request, last Outcome, try func() Outcome) Outcome {
	ctx := req.Context()
	history := HistoryOf(ctx)
	for {
		entry := last.Entry
		entry.update(func() { entry.record.Err = origin.RedactError(last.Err) }) // The body may have failed since the head.
		if !last.Again && last.Err == nil {
			history.update(func(h *History) { h.summary.GaveUp = nil })
		}
		if !last.Again || ctx.Err() != nil || last.Err != nil && Declined(last.Response) {
			return last
		}
		start := time.Now()
		pause, refusal := l.plan(req, last, start)
		if refusal != nil {
			history.update(func(h *History) { h.summary.GaveUp = refusal })
			if l.Limiter != nil {
				l.Limiter.GaveUp(refusal)
			}
			return last
		}
		entry.update(func() { entry.record.Paused = pause })
		l.Count(req, pause, last.logAttr())
		if last.Response != nil && last.Err == nil {
			timeout := min(max(pause, shortestDrain), longestDrain)
			if !l.fits(req, start.Add(2*timeout)) {
				timeout = min(pause, timeout)
			}
			discard(ctx, last.Response.Body, timeout)
		}
		if left := pause - time.Since(start); left > 0 {
			layer.Wait(ctx, nil, left)
		}
		if err := context.Cause(ctx); err != nil {
			return Outcome{Err: err}
		}
		last = try()
	}
}

// plan returns the pause before the next attempt, or why there is to be none.
func (l *Loop) plan(req *http.Request, failed Outcome, now time.Time) (pause time.Duration, refusal error) {
	asked := max(l.Asked(failed.Response, now), failed.MinPause)
	if !errors.Is(failed.Err, fault.ErrAttemptTimeout) { // That attempt has waited already.
		pause = l.backoff(l.Retries)
	}
	pause = min(max(pause, asked), l.MaxDelay)
	switch {
	case failed.Unsafe:
		return 0, ErrUnsafe
	case l.Retries >= l.MaxRetries:
		return 0, ErrExhausted
	case asked > l.MaxDelay && !l.ClampRetryAfter, !l.fits(req, now.Add(pause)):
		return 0, ErrPauseTooLong
	case l.Limiter != nil && !l.Limiter.Allow(req, failed.Rerouted):
		return 0, ErrOverBudget
	}
	return pause, nil
}

func (l *Loop) fits(req *http.Request, end time.Time) bool {
	deadline, limited := req.Context().Deadline()
	if !l.PastHead {
		deadline, limited = layer.HeadDeadline(req)
	}
	return !limited || end.Before(deadline)
}

// Count takes one of req's retries, and tells the history and the logger.
func (l *Loop) Count(req *http.Request, pause time.Duration, cause slog.Attr) {
	l.Retries++
	HistoryOf(req.Context()).update(func(h *History) {
		h.summary.Retries++
		h.summary.Paused += pause
	})
	if l.Logger != nil {
		l.Logger.LogAttrs(req.Context(), slog.LevelWarn, "retrying request",
			slog.String("method", req.Method), slog.String("origin", origin.Of(req.URL).String()),
			slog.Int("attempt", l.Retries), slog.Duration("pause", pause), cause)
	}
}

func (o Outcome) logAttr() slog.Attr {
	if o.Err != nil {
		return slog.String("error", origin.RedactError(o.Err).Error())
	}
	return slog.Int("status", o.Response.StatusCode)
}

func discard(ctx context.Context, rest io.ReadCloser, timeout time.Duration) {
	if _, arrived := body.BufferedLen(rest); !arrived {
		layer.ReadPrefix(ctx, rest, drainBytes, timeout)
	}
	_ = rest.Close()
}
