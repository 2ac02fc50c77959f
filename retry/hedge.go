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

// A racer is a flight on a goroutine of its own.
type racer struct {
	flight
	answer   answer
	panicked func() // repeats a panic, if there was one, on the caller's goroutine
}

func (s *sender) mayHedge() bool {
	// Two attempts cannot share a Trailer, which the body fills in as it is read.
	return s.policy.HedgeAfter > 0 && !s.hedged && s.req.Trailer == nil && safeToRepeat(s.req) &&
		s.retries().Retries < s.retries().MaxRetries
}

// race makes an attempt and, if its head is late, a hedge beside it. It returns the
// first good head, or else the last failure.
func (s *sender) race() attempt.Outcome {
	finished := make(chan *racer, 2)
	first := &racer{flight: s.prepare(racing)}
	late := make(chan struct{})
	defer startActiveTimer(first.link, s.policy.HedgeAfter, func() { close(late) }).stop()
	go first.run(finished)

	// GetBody may rewind the source that the first attempt is reading.
	for _, ready := range [...]<-chan struct{}{late, s.body.Consumed()} {
		if ready == nil {
			continue
		}
		select {
		case <-ready:
		case <-finished:
			return s.judgeRacer(first)
		}
	}
	var hedge *racer
	if len(finished) == 0 && s.req.Context().Err() == nil {
		hedge = s.prepareHedge(first)
	}
	if hedge == nil {
		return s.judgeRacer(<-finished)
	}
	go hedge.run(finished)
	return s.decide(first, hedge, finished)
}

// prepareHedge returns nil if there is to be no hedge after all.
func (s *sender) prepareHedge(first *racer) *racer {
	if !(gate{s.policy, s.ledger}).spend(s.req, hedgeReserve) {
		return nil
	}
	s.hedged = true
	fork, err := s.body.Fork()
	if err != nil {
		return nil // The first attempt may yet succeed.
	}
	if _, inMemory := s.body.InMemory(); !inMemory { // Finish would move a reader that GetBody may just have rewound.
		s.body.Finish(true)
	}
	s.body = fork
	s.ledger.retries.Add(1)
	s.ledger.hedges.Add(1)
	s.retries().Count(s.req, 0, slog.Bool("hedge", true))
	hedge := &racer{flight: s.prepare(racing)}
	hedge.link.Hedge, hedge.link.Avoid = true, first.link.Report().Address
	return hedge
}

func (s *sender) decide(first, hedge *racer, finished chan *racer) attempt.Outcome {
	r := <-finished
	outcome := s.judgeRacer(r)
	switch {
	case !isGood(outcome):
		// The other may be waiting for this one's connection.
		asked := s.retries().Asked(outcome.Response, time.Now())
		r.answer.close()
		r = <-finished
		outcome = s.judgeRacer(r)
		outcome.MinPause = asked
	case r == hedge:
		first.abandon(fault.ErrOvertaken, finished)
	default:
		hedge.abandon(errHedgeLost, finished)
	}
	if r == first {
		s.stopUpload()
	} else if isGood(outcome) {
		s.ledger.hedgesWon.Add(1)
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

func (s *sender) judgeRacer(r *racer) attempt.Outcome {
	if r.panicked != nil {
		r.panicked()
	}
	return s.judge(&r.flight, r.answer)
}

func (r *racer) run(finished chan<- *racer) {
	defer func() {
		if p := recover(); p != nil {
			r.panicked = func() { panic(p) }
		}
		finished <- r
	}()
	r.answer = r.send()
}

// abandon cancels the loser, and closes any response that it still gets.
func (r *racer) abandon(cause error, finished <-chan *racer) {
	r.timeout.stop()
	r.call.Cancel(cause)
	r.entry.End(r.link.Report(), nil, cause)
	go func() { (<-finished).answer.close() }()
}
