package attempt

import (
	"context"
	"sync"
	"time"
)

// maxRecords bounds a history whose context is used for request after request.
const maxRecords = 1000

// Record is retry.Attempt.
type Record struct {
	Address              string
	Waited, Took, Paused time.Duration
	StatusCode           int
	Err                  error
}

// History is what the loops under one context have done. It is safe for concurrent use.
type History struct {
	outer *History

	mu      sync.Mutex
	summary Summary
	entries []*Entry
}

// Summary is the totals of a [History].
type Summary struct {
	Retries int
	Paused  time.Duration
	GaveUp  error
}

type historyKey struct{}

// WithHistory has every loop that gets the returned context add to history, and to any that ctx has.
func WithHistory(ctx context.Context, history *History) context.Context {
	history.outer = HistoryOf(ctx)
	return context.WithValue(ctx, historyKey{}, history)
}

// HistoryOf returns the innermost history of ctx, or nil.
func HistoryOf(ctx context.Context) *History {
	history, _ := ctx.Value(historyKey{}).(*History)
	return history
}

// Summary returns the totals so far.
func (h *History) Summary() Summary {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.summary
}

// Records returns the attempts that have a head or have failed, in the order of their start.
func (h *History) Records() (records []Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, entry := range h.entries {
		entry.mu.Lock()
		if entry.ended {
			records = append(records, entry.record)
		}
		entry.mu.Unlock()
	}
	return records
}

// update changes h, which may be nil, and the histories around it.
func (h *History) update(change func(*History)) {
	for ; h != nil; h = h.outer {
		h.mu.Lock()
		change(h)
		h.mu.Unlock()
	}
}

func (h *History) add(entry *Entry) {
	h.update(func(h *History) {
		if len(h.entries) == maxRecords {
			h.entries = h.entries[1:]
		}
		h.entries = append(h.entries, entry)
	})
}
