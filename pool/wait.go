package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/exchange"
	"github.com/steady/steady/internal/fault"
)

// WaitError reports a request that ended, or reached MaxWait, while its origin
// had no free connection. Nothing was sent.
type WaitError struct {
	Origin string // "scheme://host:port"
	Limit  int    // MaxConnections
	Waited time.Duration
	Err    error // the context's cause; context.DeadlineExceeded after MaxWait

	contextErr error
}

func (e *WaitError) Error() string {
	return fmt.Sprintf("pool: all %d connections to %s were still in use after %v: %v",
		e.Limit, e.Origin, e.Waited.Round(time.Millisecond), e.Err)
}

// Unwrap returns e.Err.
func (e *WaitError) Unwrap() error { return e.Err }

// Is also matches the context's own error, where its cause is another.
func (e *WaitError) Is(target error) bool {
	return target == fault.ErrFinal || e.contextErr != nil && target == e.contextErr
}

// Timeout reports whether time ran out, for [net.Error].
func (e *WaitError) Timeout() bool {
	return errors.Is(e, context.DeadlineExceeded)
}

// Temporary is the same as Timeout, for [net.Error].
func (e *WaitError) Temporary() bool { return e.Timeout() }

// waiter is a request without a connection.
type waiter struct {
	demand
	site  *site
	since time.Time
	place node[waiter] // site.queue or site.dialing
	dial  *pendingDial
	stood bool // it was stopped by the limit

	settled bool
	held    lease
	err     error
	ready   chan struct{} // gets one value when it is settled
}

// acquire leases a connection. If the request has just failed on another, it
// gives that one up and goes to the front of the queue in the same step.
func (t *Transport) acquire(need *demand, failed *lease) (lease, error) {
	now := time.Now()
	t.mu.Lock()
	t.draining = false
	s := t.siteFor(need.origin)
	if failed == nil && s.queue.len == 0 {
		if held := t.take(s, need, now); held.conn != nil {
			t.unlock()
			return held, nil
		}
	}
	if failed != nil && failed.died {
		need.newerThan = t.serial
	}
	w, _ := t.waiters.Get().(*waiter)
	if w == nil {
		w = &waiter{ready: make(chan struct{}, 1)}
	}
	w.demand, w.site, w.since, w.place.item = *need, s, now, w
	t.count(s, func(s *Stats) { s.Waiting++ })
	if failed == nil {
		s.queue.pushBack(&w.place)
	} else {
		s.queue.pushFront(&w.place)
		t.endUse(failed.conn, exchange.Ending{Reason: failed.reason}, now)
		t.update(failed.conn, now)
	}
	t.dispatch(s, now)
	if w.place.in == &s.queue {
		t.watchQueue(s)
		if w.stood = failed == nil && s.queue.len > s.closing; w.stood {
			t.count(s, func(s *Stats) { s.Waits++ })
		}
	}
	t.unlock()

	t.await(w)
	held, err := w.held, w.err
	*w = waiter{ready: w.ready}
	t.waiters.Put(w)
	if cause := abort.Cause(need.req); err == nil && cause != nil {
		t.giveBack(held)
		return lease{}, cause
	}
	return held, err
}

// await returns once w is settled.
func (t *Transport) await(w *waiter) {
	done, cancel := w.req.Context().Done(), abort.Channel(w.req)
	var expired <-chan time.Time
	if t.MaxWait > 0 {
		timer := time.NewTimer(t.MaxWait)
		defer timer.Stop()
		expired = timer.C
	}
	for {
		select {
		case <-w.ready:
			return
		case <-expired:
			t.withdraw(w, nil)
			continue
		case <-done:
		case <-cancel:
		}
		t.withdraw(w, abort.Cause(w.req))
		done, cancel = nil, nil
	}
}

// withdraw fails w because its request ended with cause, or else because of
// MaxWait, which does not count against a waiter that is dialing.
func (t *Transport) withdraw(w *waiter, cause error) {
	var contextErr error
	if !errors.Is(cause, context.DeadlineExceeded) { // A timeout that works by canceling is no cancellation.
		contextErr = w.req.Context().Err()
	}
	t.mu.Lock()
	defer t.unlock()
	s, now := w.site, time.Now()
	if w.place.in == &s.queue {
		cause = &WaitError{
			Origin: s.origin.String(), Limit: t.MaxConnections, Waited: now.Sub(w.since),
			Err: cmp.Or(cause, context.DeadlineExceeded), contextErr: contextErr,
		}
	}
	if !w.settled && cause != nil {
		t.settle(w, lease{}, cause, now)
		t.dispatch(s, now)
	}
}

// settle wakes w with a connection or an error. w may be recycled at once.
func (t *Transport) settle(w *waiter, held lease, err error, now time.Time) {
	t.leaveQueue(w, now)
	if w.dial != nil {
		t.disown(w.dial)
	}
	w.settled, w.held, w.err = true, held, err
	w.ready <- struct{}{}
}

// leaveQueue takes w out of whichever list it is in.
func (t *Transport) leaveQueue(w *waiter, now time.Time) {
	if s := w.site; w.place.in == &s.queue {
		var waited time.Duration
		if w.stood {
			waited = max(now.Sub(w.since), 0)
		}
		t.count(s, func(s *Stats) {
			s.Waiting--
			s.WaitTime += waited
		})
		if s.queue.len == 1 {
			s.watch.warned = false
		}
	}
	w.place.leave()
}

// giveBack returns a connection that was never touched, and so is no younger.
func (t *Transport) giveBack(held lease) {
	c := held.conn
	if c.http2 != nil {
		c.http2.Unreserve()
		_ = c.Release(exchange.Ending{})
		return
	}
	t.mu.Lock()
	c.users--
	t.update(c, time.Now())
	t.unlock()
}
