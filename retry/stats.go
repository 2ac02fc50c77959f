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

// sharedState is what the requests of one Transport or Client share.
type sharedState struct {
	budget budget

	retries, resumes, hedges, hedgesWon, timedOut, stalls atomic.Int64
	unsafe, exhausted, overBudget, pauseTooLong           atomic.Int64
}

func (s *sharedState) stats() Stats {
	return Stats{
		Retries: s.retries.Load(), Resumes: s.resumes.Load(), Hedges: s.hedges.Load(), HedgesWon: s.hedgesWon.Load(),
		TimedOut: s.timedOut.Load(), Stalls: s.stalls.Load(),
		Unsafe: s.unsafe.Load(), Exhausted: s.exhausted.Load(), OverBudget: s.overBudget.Load(), PauseTooLong: s.pauseTooLong.Load(),
	}
}

// limiter charges retries to the budget, and counts them.
type limiter struct {
	policy *Policy
	shared *sharedState
}

// Allow lets a retry that leaves a bad address pass for free: it adds no load where the trouble is.
func (l limiter) Allow(req *http.Request, rerouted bool) bool {
	if !rerouted && !l.spend(req, 0) {
		return false
	}
	l.shared.retries.Add(1)
	return true
}

func (l limiter) spend(req *http.Request, reserve float64) bool {
	return l.policy.DisableBudget || l.shared.budget.spend(req.URL, l.policy.MaxRetries, reserve, time.Now())
}

func (l limiter) GaveUp(reason error) {
	switch {
	case errors.Is(reason, attempt.ErrUnsafe):
		l.shared.unsafe.Add(1)
	case errors.Is(reason, attempt.ErrExhausted):
		l.shared.exhausted.Add(1)
	case errors.Is(reason, attempt.ErrOverBudget):
		l.shared.overBudget.Add(1)
	case errors.Is(reason, attempt.ErrPauseTooLong):
		l.shared.pauseTooLong.Add(1)
	}
}
