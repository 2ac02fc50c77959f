package download

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/internal/resume"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// response is an answer that may hold bytes of the file.
type response struct {
	*http.Response
	span   resume.Span // what it holds; End and Total are -1 if unknown
	body   io.Reader
	cancel context.CancelCauseFunc
	entry  *attempt.Entry // nil without a retry.Tracker
}

// stalledError is fault.ErrStalled with the limit in its text.
type stalledError time.Duration

func (e stalledError) Error() string { return "stalled: no byte for " + time.Duration(e).String() }
func (stalledError) Unwrap() error   { return fault.ErrStalled }
func (stalledError) Timeout() bool   { return true }

// outcome is that of r's request, if it ended with err. It retries what package
// retry does, and also a name that does not exist.
func (r *response) outcome(err error) attempt.Outcome {
	_, lookup := errors.AsType[*net.DNSError](err)
	return attempt.Outcome{Err: err, Again: lookup || fault.Network(err), Entry: r.entry}
}

// get asks for the bytes from start to end, or without a Range if start is -1. If the answer holds
// none, it returns nil and the outcome. onQueue, if set, is called if the request stands at a pool's limit.
func (j *job) get(ctx context.Context, start, end int64, onQueue func()) (*response, attempt.Outcome) {
	r := new(response)
	if history := attempt.HistoryOf(ctx); history != nil {
		ctx, r.entry = attempt.StartEntry(ctx, history)
	}
	req := j.newRequest(ctx)
	req.Header = req.Header.Clone() // The client adds its cookies.
	if start >= 0 {
		version, _ := j.part.source()
		version.SetRange(req.Header, start, end)
	}
	err := j.send(r, req, onQueue)
	if err != nil {
		return nil, r.outcome(err)
	}
	code := r.StatusCode
	switch code {
	case http.StatusOK, http.StatusNonAuthoritativeInfo:
		return r, attempt.Outcome{}
	case http.StatusPartialContent, http.StatusRequestedRangeNotSatisfiable:
		if start >= 0 {
			return r, attempt.Outcome{}
		}
	}
	r.close()
	err = &retry.StatusError{StatusCode: code, Header: r.Header}
	if reason := redirect.Refusal(r.Response); reason != nil {
		err = fmt.Errorf("%w: %w", err, reason)
	} else if code == http.StatusPartialContent {
		err = fmt.Errorf("%w: only a part was sent, though none was asked for", err)
	} else if code/100 == 2 {
		err = fmt.Errorf("%w: the answer is not the file", err)
	}
	return nil, attempt.Outcome{Response: r.Response, Err: err, Again: code/100 == 5 || code == http.StatusTooManyRequests, Entry: r.entry}
}

// send fills r with the answer to req, and cancels it if its head or body stalls.
func (j *job) send(r *response, req *http.Request, onQueue func()) error {
	call, link := layer.BeginCancelable(req), new(layer.Attempt)
	call.Retried, call.Uncapped, call.RedirectOverride, call.Attempt = true, true, j.redirects, link
	var timer *attempt.StallTimer
	var answered atomic.Bool
	timer = attempt.NewStallTimer(j.opts.StallTimeout, func() {
		// Only our pool tells of its queue. Elsewhere, a range may be waiting for the connection of one that is busy.
		if !answered.Load() && link.Report().Address == "" && j.part.wroteWithin(j.opts.StallTimeout) {
			timer.Start()
			return
		}
		call.Cancel(stalledError(j.opts.StallTimeout))
	})
	link.OnQueue = func(queued bool) {
		if !queued {
			timer.Start()
			return
		}
		timer.Stop()
		if onQueue != nil {
			onQueue()
		}
	}
	timer.Start()
	resp, err := j.client.Do(call.Request)
	answered.Store(true)
	timer.Stop()
	if err != nil {
		err = cmp.Or(context.Cause(call.Request.Context()), origin.RedactError(fault.UnmarkRerouted(err)))
	}
	resp, err = call.End(resp, err)
	r.entry.End(link.Report(), resp, err)
	if err != nil {
		return err
	}
	r.Response, r.body, r.cancel = resp, timer.Reader(resp), call.Cancel
	if resp.ContentLength >= 0 {
		r.body = &lengthGuard{r.body, resp.ContentLength}
	}
	return nil
}

// continues accepts r as the part of version that begins at start.
func (r *response) continues(version resume.Version, start int64) (err error) {
	r.span, err = version.Continues(r.Response, start)
	if err == nil {
		r.body = r.span.Reader(r.body)
	}
	return err
}

func (r *response) close() { _ = r.Body.Close() }

var errOverrun = fmt.Errorf("%w: the body is longer than its Content-Length", ErrSize)

// lengthGuard fails a body that goes on past its Content-Length, which not every transport does.
type lengthGuard struct {
	body io.Reader
	left int64
}

func (g *lengthGuard) Read(p []byte) (int, error) {
	n, err := g.body.Read(p)
	g.left -= int64(n)
	if g.left < 0 {
		return 0, errOverrun
	}
	return n, err
}
