package download

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/internal/resume"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// reply is a response whose body is watched for stalls.
type reply struct {
	*http.Response
	span  resume.Span // what it holds; End and Total are -1 if unknown
	body  io.Reader
	stall *stallWatch

	stride int // the most that one Read asks for
}

// get asks for the bytes from start to end, or without a Range if start is -1.
// If the answer holds none, it returns nil and the outcome.
func (j *job) get(ctx context.Context, start, end int64) (*reply, attempt.Outcome) {
	stall := j.watchStalls(ctx)
	req := j.newRequest(stall.ctx)
	if start >= 0 {
		version, _ := j.part.source()
		version.SetRange(req.Header, start, end)
	}
	resp, err := j.client.Do(req)
	stall.headArrived()
	if err != nil {
		defer stall.end()
		return nil, failed(stall.explain(origin.RedactError(err)))
	}
	r := &reply{Response: resp, body: resp.Body, stall: stall, stride: transferSize}
	if resp.TransferEncoding != nil {
		r.stride = 1
	}
	code := resp.StatusCode
	if code/100 == 2 || start >= 0 && code == http.StatusRequestedRangeNotSatisfiable {
		return r, attempt.Outcome{}
	}
	r.close()
	err = &retry.StatusError{StatusCode: code, Header: resp.Header}
	if reason := redirect.Refusal(resp); reason != nil {
		err = fmt.Errorf("%w: %w", err, reason)
	}
	return nil, attempt.Outcome{Response: resp, Err: err, Again: code/100 == 5 || code == http.StatusTooManyRequests}
}

// continues accepts r as the part of version that begins at start.
func (r *reply) continues(version resume.Version, start int64) (err error) {
	if r.span, err = version.Continues(r.Response, start); err == nil {
		r.body = r.span.Reader(r.Body)
	}
	return err
}

// Read counts only its own waiting as silence, not the time that the disk or Progress takes.
func (r *reply) Read(p []byte) (int, error) {
	began := time.Now()
	r.stall.arm()
	n, err := r.body.Read(p[:min(len(p), r.stride)])
	r.stall.disarm()
	// net/http fills all of p from a chunk before it returns, so a slow body is asked for little.
	if r.TransferEncoding != nil && r.stall.limit > 0 && time.Since(began) > r.stall.limit/16 {
		r.stride = 1
	} else {
		r.stride = min(2*r.stride, transferSize)
	}
	if err != nil && err != io.EOF {
		err = r.stall.explain(err)
	}
	return n, err
}

func (r *reply) close() {
	_ = r.Body.Close()
	r.stall.end()
}
