package download

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
)

// Pieces are fetched in order, and kept small enough that the contiguous start of
// the file, which is what gets hashed and kept, follows closely behind.
const (
	smallestPiece = 16 << 10
	largestPiece  = 16 << 20
)

// admissionWait bounds how long the first response is held open to learn whether the server allows others.
const admissionWait = time.Second

// plan cuts the bytes from start to end into pieces of one size.
type plan struct{ start, end, size, count int64 }

// split gives each connection the same number of pieces, so that they end together.
func split(start, end int64, connections int) plan {
	divideUp := func(a, b int64) int64 { return (a-1)/b + 1 }
	length, workers := max(end-start, 1), int64(connections)
	size := max(divideUp(length, workers*divideUp(length, workers*largestPiece)), smallestPiece)
	return plan{start, end, size, divideUp(length, size)}
}

func (p plan) piece(i int64) *piece {
	start := p.start + i*p.size
	return &piece{start: start, next: start, end: start + min(p.size, p.end-start)}
}

// pieceGroup is the workers that fetch one plan.
type pieceGroup struct {
	job   *job
	plan  plan
	first *response // open from the plan's start, and the only transfer that the server is known to allow
	ctx   context.Context
	stop  context.CancelFunc

	taken       atomic.Int64  // the last piece that a worker took
	unanswered  atomic.Int64  // workers whose first request is under way
	allAnswered chan struct{} // closed when there is none
	firstClosed atomic.Bool

	mu      sync.Mutex // guards these while workers run
	failure attempt.Outcome
	refused bool // the failure was a request that got no transfer
	retries int  // of the piece that failed
}

// fetchPieces fetches all of plan side by side. The first piece to fail for good stops the others.
// If the server refused it, the download goes on with one connection, and may be left incomplete for that.
func (j *job) fetchPieces(ctx context.Context, plan plan, first *response) attempt.Outcome {
	g := &pieceGroup{job: j, plan: plan, first: first, allAnswered: make(chan struct{}), retries: j.loop.Retries}
	g.ctx, g.stop = context.WithCancel(ctx)
	defer g.stop()
	var workers sync.WaitGroup
	others := min(int64(j.opts.Connections), plan.count) - 1
	g.taken.Store(others)
	g.unanswered.Store(others)
	for i := range others {
		workers.Go(func() { g.work(plan.piece(i+1), nil, sync.OnceFunc(g.countAnswer)) })
	}

	p := plan.piece(0)
	err := j.copyBody(first, p)
	if err == nil {
		layer.Wait(g.ctx, g.allAnswered, admissionWait)
	}
	usedUp := g.ctx.Err() == nil
	if usedUp {
		g.firstClosed.Store(true)
		first.close()
		g.work(p, err, func() {})
	}
	workers.Wait()

	j.loop.Retries = g.retries
	switch {
	case g.failure.Err == nil && !j.part.complete():
		return attempt.Outcome{Err: context.Cause(ctx)}
	case !g.refused || ctx.Err() != nil:
		return attempt.Outcome{Err: g.failure.Err}
	}
	j.opts.Connections = 1
	if err := j.part.dropDetached(); err != nil {
		return attempt.Outcome{Err: err}
	}
	if usedUp {
		// The server may still count the transfers that we have just closed.
		pause := max(j.opts.BaseDelay, j.loop.Asked(g.failure.Response, time.Now()))
		layer.Wait(ctx, nil, min(pause, j.opts.MaxDelay))
		return attempt.Outcome{Err: context.Cause(ctx)}
	}
	if err == nil {
		p.end = -1
		err = j.copyBody(first, p)
	}
	return first.outcome(err)
}

func (g *pieceGroup) countAnswer() {
	if g.unanswered.Add(-1) == 0 {
		close(g.allAnswered)
	}
}

// work fetches the rest of p, and then further pieces while there are any.
// err is how the first response ended, if p was read from that.
func (g *pieceGroup) work(p *piece, err error, answered func()) {
	defer answered()
	for {
		var refused bool
		try := func() (outcome attempt.Outcome) {
			outcome, refused = g.fetchPiece(p, answered)
			return outcome
		}
		outcome := g.first.outcome(err)
		if err == nil && p.next < p.end {
			outcome = try()
		}
		loop := g.job.loop // Each piece starts with the retries that are left.
		outcome = loop.Run(g.job.newRequest(g.ctx), outcome, try)
		if outcome.Err != nil {
			g.fail(outcome, refused, loop.Retries)
			return
		}
		next := g.taken.Add(1)
		if next >= g.plan.count {
			return
		}
		p, err = g.plan.piece(next), nil
	}
}

func (g *pieceGroup) fail(outcome attempt.Outcome, refused bool, retries int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure.Err != nil {
		return
	}
	g.failure, g.refused, g.retries = outcome, refused, retries
	g.stop()
	if !refused {
		g.first.cancel(outcome.Err)
	}
}

// fetchPiece makes one attempt at the rest of p.
func (g *pieceGroup) fetchPiece(p *piece, answered func()) (outcome attempt.Outcome, refused bool) {
	version, _ := g.job.part.source()
	for p.next < p.end && outcome.Err == nil {
		r, failure := g.job.get(g.ctx, p.next, p.end, answered)
		if r == nil && failure.Response == nil {
			return failure, true
		}
		if r == nil {
			// No pause is needed while the first response can still bring the whole file.
			failure.Again = failure.Again && g.firstClosed.Load()
			return failure, failure.Response.StatusCode/100 != 2
		}
		answered()
		err := r.continues(version, p.next)
		if err == nil {
			err = g.job.copyBody(r, p)
		}
		r.close()
		outcome = r.outcome(err)
	}
	return outcome, false
}
