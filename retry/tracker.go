package retry

import (
	"context"
	"time"

	"github.com/steady/steady/internal/attempt"
)

// A Tracker tells the story of one request. It may be read at any time.
type Tracker struct{ history attempt.History }

// Attempt is one sending of a request: the first, a retry, a hedge, a resumption or a redirect's hop.
type Attempt struct {
	// Address is the peer's, or "" if none was reached.
	Address string
	// Waited is the time to get a connection, dialing included. Took is the time from
	// then to the head or the failure. Paused is the pause that followed.
	Waited, Took, Paused time.Duration
	// StatusCode is 0 if no head arrived.
	StatusCode int
	// Err is why there was no head or, beside a StatusCode, why the attempt failed after it.
	Err error
}

// Track returns a context for one request or download, and the tracker that
// follows it, whether it succeeds or fails.
func Track(ctx context.Context) (context.Context, *Tracker) {
	t := new(Tracker)
	return attempt.WithHistory(ctx, &t.history), t
}

// Attempts returns 1 plus the retries so far, over all redirects, hedges and resumptions.
func (t *Tracker) Attempts() int { return 1 + t.history.Summary().Retries }

// Paused returns the sum of the pauses between those attempts.
func (t *Tracker) Paused() time.Duration { return t.history.Summary().Paused }

// History returns the attempts that have got a head or failed, in the order in
// which they began. It holds the latest 1,000.
func (t *Tracker) History() (attempts []Attempt) {
	for _, record := range t.history.Records() {
		attempts = append(attempts, Attempt(record))
	}
	return attempts
}

// GaveUp returns why a failure that might have passed was not retried: the request was
// unsafe to repeat, no retries were left, the budget was spent, or the pause was too long.
// It is nil after a success, a failure that no retry mends, or a cancellation.
func (t *Tracker) GaveUp() error { return t.history.Summary().GaveUp }
