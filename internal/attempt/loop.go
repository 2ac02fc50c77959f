// Package attempt is the one retry loop. The retrying transport, its healing
// bodies, DoJSON and downloads each say what a failure is; this package says
// whether and when the next attempt is made.
package attempt

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/steady/steady/internal/body"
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

// Outcome is the result of one attempt. With both Response and Err, the
// response is there for its Retry-After and its body is already closed.
type Outcome struct {
	Response *http.Response
	Err      error
	Again    bool // another attempt is safe, and may fare better
}

// A Gate has the last word on a retry that is otherwise due.
type Gate interface {
	Admit(req *http.Request) bool
}

// Loop counts the retries of one request.
type Loop struct {
	Schedule
	Logger *slog.Logger // may be nil
	Gate   Gate         // may be nil
	// PastHead frees the loop from a deadline that ends with the response's head.
	PastHead bool

	Retries int // made so far
}

// Settle calls try for as long as the last outcome asks for it and the limits
// allow. It returns the last outcome untouched, or the cause if req ends in a pause.
func (l *Loop) Settle(req *http.Request, last Outcome, try func() Outcome) Outcome {
	for last.Again && l.Retries < l.MaxRetries && req.Context().Err() == nil {
		start := time.Now()
		pause, ok := l.Pause(l.Retries, last.Response, start)
		if !ok || !l.fits(req, start.Add(pause)) || l.Gate != nil && !l.Gate.Admit(req) {
			break
		}
		l.Retries++
		l.report(req, last, pause)
		if last.Response != nil && last.Err == nil {
			patience := min(max(pause, shortestDrain), longestDrain)
			if !l.fits(req, start.Add(2*patience)) {
				patience = min(pause, patience)
			}
			discard(req, last.Response.Body, patience)
		}
		layer.Wait(req.Context(), nil, pause-time.Since(start))
		if err := context.Cause(req.Context()); err != nil {
			return Outcome{Err: err}
		}
		last = try()
	}
	return last
}

func (l *Loop) fits(req *http.Request, end time.Time) bool {
	deadline, limited := req.Context().Deadline()
	if !l.PastHead {
		deadline, limited = layer.HeadDeadline(req)
	}
	return !limited || end.Before(deadline)
}

func (l *Loop) report(req *http.Request, failed Outcome, pause time.Duration) {
	record(req.Context(), pause)
	if l.Logger == nil {
		return
	}
	var cause slog.Attr
	if failed.Err != nil {
		cause = slog.String("error", failed.Err.Error())
	} else {
		cause = slog.Int("status", failed.Response.StatusCode)
	}
	l.Logger.LogAttrs(req.Context(), slog.LevelWarn, "retrying request",
		slog.String("method", req.Method), slog.String("origin", origin.Of(req.URL).String()),
		slog.Int("attempt", l.Retries), slog.Duration("pause", pause), cause)
}

func discard(req *http.Request, rest io.ReadCloser, patience time.Duration) {
	if _, arrived := body.BufferedLen(rest); !arrived {
		layer.ReadPrefix(req.Context(), rest, drainBytes, patience)
	}
	_ = rest.Close()
}
