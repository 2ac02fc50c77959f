package pool

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

// waiter is a request without a connection.
type waiter struct {
	demand
	pool      *originPool
	since     time.Time
	place     node[waiter] // in pool.queue, pool.dialing or following.followers, until it is settled
	dialing   *pooledConn
	following *pooledConn
	urgent    bool // a resend or a hedge, which goes to the front
	queued    bool // it stands at the limit

	counted     bool          // in Stats.Waits
	waitCounted time.Duration // in Stats.WaitTime

	held  lease
	err   error
	ready chan struct{} // gets one value when it is settled
	moved chan struct{} // gets a value when queued has changed, if the attempt wants to know
}

// acquire leases a connection. With keptTurn, a slot is being kept for this request.
func (t *Transport) acquire(need *demand, urgent, keptTurn bool) (lease, error) {
	now := time.Now()
	t.mu.Lock()
	t.closeIdle = false
	p := t.originPoolFor(need.origin)
	if !urgent {
		t.steer(p, need, now)
	}
	if keptTurn {
		p.resending--
	} else if p.queue.len == 0 {
		if held := t.take(p, need, now); held.conn != nil {
			t.unlock()
			need.report(held.conn.address)
			return held, nil
		}
	}
	w, _ := t.waiters.Get().(*waiter)
	if w == nil {
		w = &waiter{ready: make(chan struct{}, 1)}
	}
	w.demand, w.pool, w.since, w.urgent, w.place.item = *need, p, now, urgent, w
	if need.attempt != nil && need.attempt.OnQueue != nil {
		w.moved = make(chan struct{}, 1)
	}
	p.watch.account(p, now)
	t.count(p, func(s *Stats) { s.Waiting++ })
	if urgent {
		p.queue.pushFront(&w.place)
	} else {
		p.queue.pushBack(&w.place)
	}
	t.dispatch(p, now)
	t.unlock()

	address, rerouted := t.await(w)
	held, err := w.held, w.err
	*w = waiter{ready: w.ready}
	t.waiters.Put(w)
	if held.conn != nil {
		address = held.conn.address
	} else {
		need.rerouted = rerouted
	}
	if need.attempt != nil {
		need.waited += time.Since(now)
		need.report(address)
	}
	return held, err
}

func (d *demand) report(address string) {
	d.attempt.SetReport(layer.Report{Address: address, Waited: d.waited})
}

// await returns once w is settled. If one of our timeouts ended it while it was dialing, it returns the address to blame.
func (t *Transport) await(w *waiter) (address string, rerouted bool) {
	var expired <-chan time.Time
	if t.MaxWait > 0 {
		timer := time.NewTimer(t.MaxWait)
		defer timer.Stop()
		expired = timer.C
	}
	told := false
	tell := func(queued bool) {
		if told != queued {
			told = queued
			w.attempt.OnQueue(queued)
		}
	}
	defer tell(false)
	for done := w.ctx.Done(); ; {
		select {
		case <-w.ready:
			return address, rerouted
		case <-w.moved:
			t.mu.Lock()
			queued := w.queued
			t.mu.Unlock()
			tell(queued)
		case <-expired:
			t.withdraw(w, nil)
			expired = time.After(max(t.MaxWait, followTime)) // It may yet come back to the queue.
		case <-done:
			done = nil
			cause := context.Cause(w.ctx)
			if fault.TooSlow(cause) {
				address, rerouted = t.blameDial(w)
			}
			t.withdraw(w, cause)
		}
	}
}

// blameDial sets aside the address that w is waiting for, if it is waiting for a dial.
func (t *Transport) blameDial(w *waiter) (address string, rerouted bool) {
	t.mu.Lock()
	c := cmp.Or(w.dialing, w.following)
	if c == nil || c.dial == nil {
		t.mu.Unlock()
		return "", false
	}
	race := c.dial.race
	t.mu.Unlock()
	address = race.SetAside()
	if address == "" || !c.dest.addresses.Rerouted(address) {
		return address, false
	}
	t.mu.Lock()
	defer t.unlock()
	if now := time.Now(); c.dial != nil {
		t.settleOnce(w, context.Cause(w.ctx), now)
		t.markOverdue(c)
		t.dispatch(c.pool, now)
	}
	return address, true
}

// withdraw fails w because its request ended with cause, or else because of
// MaxWait, which counts only against a waiter that stands at the limit.
func (t *Transport) withdraw(w *waiter, cause error) {
	var contextErr error
	if !errors.Is(cause, context.DeadlineExceeded) { // A timeout that works by canceling is no cancellation.
		contextErr = w.ctx.Err()
	}
	t.mu.Lock()
	defer t.unlock()
	p, now := w.pool, time.Now()
	if w.queued {
		cause = &WaitError{
			Origin: p.origin.String(), Limit: t.MaxConnections, Waited: now.Sub(w.since),
			Err: cmp.Or(cause, context.DeadlineExceeded), contextErr: contextErr, holders: p.holders(),
		}
	}
	if cause != nil {
		t.settleOnce(w, cause, now)
		t.dispatch(p, now)
	}
}

func (t *Transport) settleOnce(w *waiter, err error, now time.Time) {
	if w.place.in != nil {
		t.settle(w, lease{}, err, now)
	}
}

// settle wakes w with a connection or an error. w may be recycled at once.
func (t *Transport) settle(w *waiter, held lease, err error, now time.Time) {
	t.leaveList(w, now)
	if w.dialing != nil {
		t.disown(w.dialing)
	}
	w.held, w.err = held, err
	w.ready <- struct{}{}
}

// requeue puts a waiter that followed a connection, or dialed a needless one, at the front of the queue.
func (t *Transport) requeue(w *waiter) {
	w.place.leave()
	w.following = nil
	w.pool.queue.pushFront(&w.place)
	t.count(w.pool, func(s *Stats) { s.Waiting++ })
}

// markQueued notes the waiters that the limit has just stopped, which are at the queue's ends.
func (t *Transport) markQueued(p *originPool, now time.Time) {
	for n := p.queue.front; n != nil && !n.item.queued; n = n.next {
		t.beginQueueing(n.item)
	}
	for n := p.queue.back; n != nil && !n.item.queued; n = n.prev {
		t.beginQueueing(n.item)
	}
	t.watchQueue(p, now)
}

func (t *Transport) beginQueueing(w *waiter) {
	w.setQueued(true)
	if p := w.pool; !w.counted && !w.urgent && p.queue.len > p.closing {
		w.counted = true
		t.count(p, func(s *Stats) { s.Waits++ })
	}
}

func (w *waiter) setQueued(queued bool) {
	w.queued = queued
	layer.Signal(w.moved)
}

// leaveList takes w out of whichever list it is in.
func (t *Transport) leaveList(w *waiter, now time.Time) {
	if p := w.pool; w.place.in == &p.queue {
		var waited time.Duration
		if w.queued {
			t.noteDequeued(p, now)
			w.setQueued(false)
		}
		if w.counted {
			waited = max(now.Sub(w.since), 0) - w.waitCounted
			w.waitCounted += waited
		}
		t.count(p, func(s *Stats) {
			s.Waiting--
			s.WaitTime += waited
		})
	}
	w.place.leave()
	w.following = nil
}
