package retry

import (
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
)

// Stats counts what a [Transport] or a [Client] has done.
type Stats struct {
	Retries   int64 // attempts after the first, hedges and resumptions included
	Resumes   int64 // times that a broken body was continued
	Hedges    int64 // hedges sent
	HedgesWon int64 // hedges that gave the first good head
	TimedOut  int64 // attempts that AttemptTimeout ended
	Stalls    int64 // bodies that StallTimeout ended

	// Failures that were not retried, by the reason that [Tracker.GaveUp] gives.
	Unsafe       int64 // the request was unsafe to repeat, or its body could not be had again
	Exhausted    int64 // no retries were left
	OverBudget   int64 // the budget was spent
	PauseTooLong int64 // the pause was over MaxDelay, or would have outlasted the deadline
}

// ledger is what the requests of one Transport or Client share.
type ledger struct {
	budget budget

	retries, resumes, hedges, hedgesWon, timedOut, stalls atomic.Int64
	unsafe, exhausted, overBudget, pauseTooLong           atomic.Int64
}

func (l *ledger) stats() Stats {
	return Stats{
		Retries: l.retries.Load(), Resumes: l.resumes.Load(), Hedges: l.hedges.Load(), HedgesWon: l.hedgesWon.Load(),
		TimedOut: l.timedOut.Load(), Stalls: l.stalls.Load(),
		Unsafe: l.unsafe.Load(), Exhausted: l.exhausted.Load(), OverBudget: l.overBudget.Load(), PauseTooLong: l.pauseTooLong.Load(),
	}
}

// gate charges retries to the budget, and counts them.
type gate struct {
	policy *Policy
	ledger *ledger
}

// Admit lets a retry that leaves a bad address pass for free: it adds no load where the trouble is.
func (g gate) Admit(req *http.Request, rerouted bool) bool {
	if !rerouted && !g.spend(req, 0) {
		return false
	}
	g.ledger.retries.Add(1)
	return true
}

func (g gate) spend(req *http.Request, reserve float64) bool {
	return g.policy.DisableBudget || g.ledger.budget.spend(req.URL, g.policy.MaxRetries, reserve, time.Now())
}

func (g gate) GaveUp(reason error) {
	switch {
	case errors.Is(reason, attempt.ErrUnsafe):
		g.ledger.unsafe.Add(1)
	case errors.Is(reason, attempt.ErrExhausted):
		g.ledger.exhausted.Add(1)
	case errors.Is(reason, attempt.ErrOverBudget):
		g.ledger.overBudget.Add(1)
	case errors.Is(reason, attempt.ErrPauseTooLong):
		g.ledger.pauseTooLong.Add(1)
	}
}
