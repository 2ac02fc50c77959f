package download

import (
	"context"
	"fmt"
	"math"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/fault"
)

// stallWatch cancels one request that has been silent for too long.
type stallWatch struct {
	ctx       context.Context
	cancel    context.CancelCauseFunc
	limit     time.Duration
	timer     *time.Timer // nil if there is no limit
	connected atomic.Bool
}

func (j *job) watchStalls(ctx context.Context) *stallWatch {
	w := &stallWatch{limit: j.opts.StallTimeout}
	if w.ctx, w.cancel = context.WithCancelCause(ctx); w.limit < 0 {
		return w
	}
	// A range that waits for one of the client's connections, while its siblings
	// make good use of them, has not stalled.
	if j.opts.Connections > 1 {
		w.ctx = httptrace.WithClientTrace(w.ctx, &httptrace.ClientTrace{
			GetConn: func(string) { w.connected.Store(false) },
			GotConn: func(httptrace.GotConnInfo) {
				w.connected.Store(true)
				w.arm()
			},
		})
	}
	w.connected.Store(true)
	w.timer = time.AfterFunc(math.MaxInt64, func() {
		if !w.connected.Load() && j.part.wroteWithin(w.limit) {
			w.arm()
			return
		}
		w.cancel(fault.Timeout(fmt.Sprintf("stalled: no byte for %v", w.limit)))
	})
	w.arm()
	return w
}

func (w *stallWatch) arm() {
	if w.timer != nil && w.ctx.Err() == nil {
		w.timer.Reset(w.limit)
	}
}

func (w *stallWatch) disarm() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *stallWatch) headArrived() {
	w.connected.Store(true)
	w.disarm()
}

func (w *stallWatch) end() {
	w.cancel(nil)
	w.disarm()
}

// explain restores the cause of a cancellation, which not every transport reports.
func (w *stallWatch) explain(err error) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	return err
}
