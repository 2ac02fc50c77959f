package conn

import (
	"context"
	"sync"
	"time"

	"github.com/steady/steady/internal/layer"
)

// UploadStallLimit is how long an upload may make no progress once its response has ended.
const UploadStallLimit = 3 * time.Second

const stallCheckInterval = 250 * time.Millisecond

// An UploadWatch ends a streamed upload when its request ends, or when it stalls
// after its response has ended. It is safe for concurrent use.
type UploadWatch struct {
	// Socket, if set before ResponseEnded, carries this upload alone. A write to it may
	// block for long while the peer reads on, so a change in its backlog is progress too.
	Socket *Socket

	abort   func(Reason)
	unwatch func()

	mu      sync.Mutex
	stall   *time.Timer
	moved   time.Time // the last progress
	backlog int
	stopped bool
}

// WatchUpload must be called before RoundTrip returns. abort runs on another
// goroutine, with Canceled or Abandoned; it may run twice, and just after Stop.
func WatchUpload(ctx context.Context, abort func(Reason)) *UploadWatch {
	return &UploadWatch{abort: abort, unwatch: layer.WatchUpload(ctx, func() { abort(Canceled) })}
}

// ResponseEnded starts the limit on stalls. Before then, a quiet upload may be half of a conversation.
func (w *UploadWatch) ResponseEnded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped && w.stall == nil {
		w.moved, w.stall = time.Now(), time.AfterFunc(stallCheckInterval, w.check)
	}
}

// Progress tells that some bytes have left.
func (w *UploadWatch) Progress() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stall != nil {
		w.moved = time.Now()
	}
}

func (w *UploadWatch) check() {
	w.mu.Lock()
	if w.Socket != nil {
		if backlog, _ := w.Socket.Backlog(); backlog != w.backlog {
			w.backlog, w.moved = backlog, time.Now()
		}
	}
	left := UploadStallLimit - time.Since(w.moved)
	if left > 0 && !w.stopped {
		w.stall.Reset(min(left, stallCheckInterval))
	}
	w.mu.Unlock()
	if left <= 0 {
		w.abort(Abandoned)
	}
}

// Stop must be called once, when the upload has ended in any way.
func (w *UploadWatch) Stop() {
	w.mu.Lock()
	w.stopped = true
	if w.stall != nil {
		w.stall.Stop()
	}
	w.mu.Unlock()
	w.unwatch()
}
