package retry

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
)

// Stats counts what a [Transport] or a [Client] has done.
type Stats struct {
	Retries    int64 // attempts after the first, those to resume a body included
	OverBudget int64 // retries that the budget refused
	Resumes    int64 // times that a broken body was continued
}

// ledger is what the requests of one Transport or Client share.
type ledger struct {
	budget                       budget
	retries, overBudget, resumes atomic.Int64
}

func (l *ledger) stats() Stats {
	return Stats{Retries: l.retries.Load(), OverBudget: l.overBudget.Load(), Resumes: l.resumes.Load()}
}

// gate charges each retry to the budget.
type gate struct {
	policy *Policy
	ledger *ledger
}

func (g gate) Admit(req *http.Request) bool {
	if !g.policy.DisableBudget && !g.ledger.budget.spend(req.URL, g.policy.MaxRetries, time.Now()) {
		g.ledger.overBudget.Add(1)
		return false
	}
	g.ledger.retries.Add(1)
	return true
}

// A Tracker tells what retrying cost one request. It may be read at any time.
type Tracker struct{ tally attempt.Tally }

// Track returns a context for one request or download, and the tracker that
// follows it, whether it succeeds or fails.
func Track(ctx context.Context) (context.Context, *Tracker) {
	t := new(Tracker)
	return attempt.WithTally(ctx, &t.tally), t
}

// Attempts returns 1 plus the retries so far, over all redirects and resumptions.
func (t *Tracker) Attempts() int { return 1 + int(t.tally.Retries.Load()) }

// Paused returns the sum of the pauses between those attempts.
func (t *Tracker) Paused() time.Duration { return time.Duration(t.tally.PausedNanos.Load()) }
