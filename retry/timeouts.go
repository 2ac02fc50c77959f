package retry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

// attemptTimer measures an attempt's time, less what it spends at the pool's limit:
// a full pool says nothing about the server, and a retry would only lengthen its queue.
type attemptTimer struct {
	mu             sync.Mutex
	timer          *time.Timer
	left           time.Duration
	since          time.Time // when left was right
	queued         bool
	stopped, fired bool
}

// startAttemptTimer runs f, which must not block, once the attempt behind link has been active for limit.
func startAttemptTimer(link *layer.Attempt, limit time.Duration, f func()) *attemptTimer {
	t := &attemptTimer{left: limit, since: time.Now()}
	t.timer = time.AfterFunc(limit, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.stopped && !t.queued {
			t.stopped, t.fired = true, true
			f()
		}
	})
	others := link.OnQueue
	link.OnQueue = func(queued bool) {
		t.setQueued(queued)
		if others != nil {
			others(queued)
		}
	}
	return t
}

func (t *attemptTimer) setQueued(queued bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.stopped || queued == t.queued:
	case queued:
		t.left -= time.Since(t.since)
		t.timer.Stop()
	default:
		t.since = time.Now()
		t.timer.Reset(t.left)
	}
	t.queued = queued
}

// stop reports whether the function has run. t may be nil.
func (t *attemptTimer) stop() (fired bool) {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	t.timer.Stop()
	return t.fired
}

// stallingBody fails with [ErrStalled] when a Read has waited too long.
type stallingBody struct {
	io.Closer
	source io.Reader
	ctx    context.Context // the attempt's
}

// watchStalls cancels call when a Read of resp's body gets no byte for limit.
func watchStalls(resp *http.Response, call *layer.Call, limit time.Duration, stalls *atomic.Int64) {
	// An upgraded connection is the caller's, and no context reaches it.
	if _, arrived := body.BufferedLen(resp.Body); arrived || resp.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	timer := attempt.NewStallTimer(limit, func() {
		stalls.Add(1)
		call.Cancel(fault.ErrStalled)
	})
	layer.WrapBody(resp, &stallingBody{resp.Body, timer.Reader(resp), call.Request.Context()})
}

func (b *stallingBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil && err != io.EOF && errors.Is(context.Cause(b.ctx), fault.ErrStalled) {
		err = fault.ErrStalled
	}
	return n, err
}

func (b *stallingBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }
