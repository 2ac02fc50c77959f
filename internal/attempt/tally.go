package attempt

import (
	"context"
	"sync"
	"time"
)

// mostRecords bounds a tally whose context is used for request after request.
const mostRecords = 1000

// Record is retry.Attempt.
type Record struct {
	Address              string
	Waited, Took, Paused time.Duration
	StatusCode           int
	Err                  error
}

// Tally is what the loops under one context have done. It is safe for concurrent use.
type Tally struct {
	outer *Tally

	mu      sync.Mutex
	summary Summary
	entries []*Entry
}

// Summary is the totals of a [Tally].
type Summary struct {
	Retries int
	Paused  time.Duration
	GaveUp  error
}

type tallyKey struct{}

// WithTally has every loop that gets the returned context add to tally, and to any that ctx has.
func WithTally(ctx context.Context, tally *Tally) context.Context {
	tally.outer = TallyOf(ctx)
	return context.WithValue(ctx, tallyKey{}, tally)
}

// TallyOf returns the innermost tally of ctx, or nil.
func TallyOf(ctx context.Context) *Tally {
	tally, _ := ctx.Value(tallyKey{}).(*Tally)
	return tally
}

// Summary returns the totals so far.
func (t *Tally) Summary() Summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.summary
}

// Records returns the attempts that have a head or have failed, in the order of their start.
func (t *Tally) Records() (records []Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, entry := range t.entries {
		entry.mu.Lock()
		if entry.ended {
			records = append(records, entry.record)
		}
		entry.mu.Unlock()
	}
	return records
}

// update changes t, which may be nil, and the tallies around it.
func (t *Tally) update(change func(*Tally)) {
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		change(t)
		t.mu.Unlock()
	}
}

func (t *Tally) add(entry *Entry) {
	t.update(func(t *Tally) {
		if len(t.entries) == mostRecords {
			t.entries = t.entries[1:]
		}
		t.entries = append(t.entries, entry)
	})
}
