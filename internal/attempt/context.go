package attempt

import (
	"context"
	"sync/atomic"
	"time"
)

type tallyKey struct{}

// Tally sums up the retries made under one context.
type Tally struct {
	Retries, PausedNanos atomic.Int64
	outer                *Tally
}

// WithTally has every loop that gets the returned context add to tally.
func WithTally(ctx context.Context, tally *Tally) context.Context {
	tally.outer, _ = ctx.Value(tallyKey{}).(*Tally)
	return context.WithValue(ctx, tallyKey{}, tally)
}

func record(ctx context.Context, pause time.Duration) {
	for tally, _ := ctx.Value(tallyKey{}).(*Tally); tally != nil; tally = tally.outer {
		tally.Retries.Add(1)
		tally.PausedNanos.Add(int64(pause))
	}
}
