package retry

import (
	"errors"
	"log/slog"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/fault"
)

// errHedgeLost ends a hedge that was not needed. Unlike fault.ErrOvertaken, it blames no address.
var errHedgeLost = errors.New("retry: the attempt before this hedge answered first")

// An asyncAttempt is an attempt on a goroutine of its own.
type asyncAttempt struct {
	pendingAttempt
	guard    bodyGuard
	result   result
	panicked func() // repeats a panic, if there was one, on the caller's goroutine
}

func (s *sender) mayHedge() bool {
	// Two attempts cannot share a Trailer, which the body fills in as it is read.
	return s.policy.HedgeAfter > 0 && !s.hedged && s.req.Trailer == nil && safeToRepeat(s.req) &&
		s.retries().Retries < s.retries().MaxRetries
}

// sendHedged makes an attempt and, if its head is late, a hedge beside it. It returns the
// first good head, or else the last failure.
func (s *sender) sendHedged() attempt.Outcome {
	finished := make(chan *asyncAttempt, 2)
	first := s.prepareAsync()
	late := make(chan struct{})
	defer startAttemptTimer(first.link, s.policy.HedgeAfter, func() { close(late) }).stop()
	go first.run(finished)

	// GetBody may rewind the source that the first attempt is reading.
	for _, ready := range [...]<-chan struct{}{late, s.body.Consumed()} {
		if ready == nil {
			continue
		}
		select {
		case <-ready:
		case <-finished:
			return s.evaluateAsync(first)
		}
	}
	var hedge *asyncAttempt
	if len(finished) == 0 && s.req.Context().Err() == nil {
		hedge = s.prepareHedge(first)
	}
	if hedge == nil {
		return s.evaluateAsync(<-finished)
	}
	go hedge.run(finished)
	return s.pickWinner(first, hedge, finished)
}

func (s *sender) prepareAsync() *asyncAttempt {
	a := &asyncAttempt{pendingAttempt: s.prepare(true)}
	if s.replaysBody() {
		a.guard.protect(a.call.Request)
	}
	return a
}

// prepareHedge returns nil if there is to be no hedge after all.
func (s *sender) prepareHedge(first *asyncAttempt) *asyncAttempt {
	first.guard.mu.Lock()
	defer first.guard.mu.Unlock()
	if first.guard.reopened || !(limiter{s.policy, s.shared}).spend(s.req, hedgeReserve) {
		return nil
	}
	s.hedged = true
	fork, err := s.body.Fork()
	if err != nil {
		return nil // The first attempt may yet succeed.
	}
	if _, inMemory := s.body.InMemory(); !inMemory { // Finish would move a reader that GetBody may just have rewound.
		s.body.Finish(true)
		first.guard.revoked = true
	}
	s.body = fork
	s.shared.retries.Add(1)
	s.shared.hedges.Add(1)
	s.retries().Count(s.req, 0, slog.Bool("hedge", true))
	hedge := s.prepareAsync()
	hedge.link.Hedge, hedge.link.Avoid = true, first.link.Report().Address
	return hedge
}

func (s *sender) pickWinner(first, hedge *asyncAttempt, finished chan *asyncAttempt) attempt.Outcome {
	a := <-finished
	outcome := s.evaluateAsync(a)
	switch {
	case !isGood(outcome):
		// The other may be waiting for this one's connection.
		asked := s.retries().Asked(outcome.Response, time.Now())
		a.result.close()
		a = <-finished
		outcome = s.evaluateAsync(a)
		outcome.MinPause = asked
	case a == hedge:
		first.abandon(fault.ErrOvertaken, finished)
	default:
		hedge.abandon(errHedgeLost, finished)
	}
	if a == first {
		hedge.guard.revoke()
		s.stopUpload()
		return outcome
	}
	first.guard.revoke()
	if isGood(outcome) {
		s.shared.hedgesWon.Add(1)
	}
	return outcome
}

func isGood(o attempt.Outcome) bool { return o.Err == nil && !o.Again }

// stopUpload returns once a hedge that lost has let go of its body's source,
// which the caller or a redirect may rewind next.
func (s *sender) stopUpload() {
	if consumed := s.body.Consumed(); consumed != nil {
		s.body.Stream().Interrupt()
		select {
		case <-consumed:
		case <-s.req.Context().Done():
		}
	}
}

func (s *sender) evaluateAsync(a *asyncAttempt) attempt.Outcome {
	if a.panicked != nil {
		a.panicked()
	}
	return s.evaluate(&a.pendingAttempt, a.result)
}

func (a *asyncAttempt) run(finished chan<- *asyncAttempt) {
	defer func() {
		if p := recover(); p != nil {
			a.panicked = func() { panic(p) }
		}
		finished <- a
	}()
	a.result = a.send()
}

// abandon cancels the loser, and closes any response that it still gets.
func (a *asyncAttempt) abandon(cause error, finished <-chan *asyncAttempt) {
	a.timeout.stop()
	a.call.Cancel(cause)
	a.entry.End(a.link.Report(), nil, cause)
	go func() { (<-finished).result.close() }()
}
