package download

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/attempt"
)

// Pieces are fetched in order, and kept small enough that the unbroken start of
// the file, which is what gets hashed and kept, follows closely behind.
const (
	smallestPiece = 16 << 10
	largestPiece  = 16 << 20
)

// plan cuts the bytes from start to end into pieces of one size.
type plan struct{ start, end, size, count int64 }

// split gives each connection the same number of pieces, so that they end together.
func split(start, end int64, connections int) plan {
	divideUp := func(a, b int64) int64 { return (a-1)/b + 1 }
	length, lanes := max(end-start, 1), int64(connections)
	size := max(divideUp(length, lanes*divideUp(length, lanes*largestPiece)), smallestPiece)
	return plan{start, end, size, divideUp(length, size)}
}

func (p plan) piece(i int64) *piece {
	start := p.start + i*p.size
	return &piece{start: start, next: start, end: start + min(p.size, p.end-start)}
}

// fetchPieces fetches all of plan side by side. first is open at the plan's start.
// The first piece to fail for good stops the others.
func (j *job) fetchPieces(ctx context.Context, plan plan, first *reply) attempt.Outcome {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { first.stall.cancel(context.Cause(ctx)) })()
	var (
		lanes   sync.WaitGroup
		taken   atomic.Int64
		giveUp  sync.Once
		failure error
		loop    = j.loop // Each piece starts with the retries that are left.
	)
	lane := func(index int64, open *reply) {
		for ; index < plan.count; index, open = taken.Add(1), nil {
			loop, p := loop, plan.piece(index)
			try := func() attempt.Outcome { return j.fetchPiece(ctx, p, nil) }
			if err := loop.Settle(j.newRequest(ctx), j.fetchPiece(ctx, p, open), try).Err; err != nil {
				giveUp.Do(func() { failure, j.loop.Retries = err, loop.Retries })
				cancel()
				return
			}
		}
	}
	for range min(int64(j.opts.Connections), plan.count) - 1 {
		lanes.Go(func() { lane(taken.Add(1), nil) })
	}
	lane(0, first)
	lanes.Wait()
	return attempt.Outcome{Err: failure}
}

// fetchPiece makes one attempt at the rest of p. open, if not nil, holds its next bytes.
func (j *job) fetchPiece(ctx context.Context, p *piece, open *reply) (outcome attempt.Outcome) {
	version, _ := j.part.source()
	for r := open; p.next < p.end && outcome.Err == nil; r = nil {
		var err error
		if r == nil {
			if r, outcome = j.get(ctx, p.next, p.end); r == nil {
				return outcome
			}
			err = r.continues(version, p.next)
		}
		if err == nil {
			err = j.store(r, p)
		}
		r.close()
		outcome = failed(err)
	}
	return outcome
}
