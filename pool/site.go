package pool

import (
	"time"

	"github.com/steady/steady/internal/exchange"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/keepalive"
)

// site is the pool's state for one origin. It exists only while the origin has
// a connection, a dial or a waiter.
//
// A slot is taken from the start of a dial until the socket is closed, whatever
// the protocol: stats.Dialing + stats.Open never passes MaxConnections.
type site struct {
	origin  origin.Origin
	conns   list[conn]   // all that hold a slot
	idle    list[conn]   // HTTP/1.1, the most recently used last
	shared  list[conn]   // HTTP/2 that may take further requests, the oldest first
	closing int          // slots that are about to come free
	dialing list[waiter] // each has a dial of its own, and takes whatever comes first
	queue   list[waiter] // stopped by the limit, in the order they came
	watch   queueWatch
	stats   Stats
}

func (t *Transport) siteFor(o origin.Origin) *site {
	s := t.sites[o]
	if s == nil {
		if t.sites == nil {
			t.sites = map[origin.Origin]*site{}
		}
		s = &site{origin: o.Clone()}
		t.sites[s.origin] = s
	}
	return s
}

func (s *site) slots() int { return s.stats.Open + s.stats.Dialing }

// dispatch serves s's waiters in order, as far as connections and slots allow.
// Every change to a site ends with it.
func (t *Transport) dispatch(s *site, now time.Time) {
	for s.dialing.front != nil && t.serve(s.dialing.front.item, now) { //nolint:revive // serve shortens the list.
	}
	for s.queue.front != nil {
		w := s.queue.front.item
		if t.serve(w, now) {
			continue
		}
		if t.MaxConnections > 0 && s.slots() >= t.MaxConnections {
			t.makeRoom(s)
			return
		}
		t.startDial(w, now)
	}
	if s.slots() == 0 && t.sites[s.origin] == s {
		s.watch.stop()
		if delete(t.sites, s.origin); len(t.sites) == 0 {
			t.sites = nil // A map never shrinks.
		}
	}
}

// serve gives w a connection that exists already, if one will do.
func (t *Transport) serve(w *waiter, now time.Time) bool {
	held := t.take(w.site, &w.demand, now)
	if held.conn != nil {
		t.settle(w, held, nil, now)
	}
	return held.conn != nil
}

// take leases a connection that meets need, if there is one, and gets rid of
// the spent ones that it meets.
func (t *Transport) take(s *site, need *demand, now time.Time) lease {
	for n := s.shared.front; n != nil; {
		c := n.item
		n = n.next
		switch {
		case !need.accepts(c) || c.users > 0 && !c.http2.Shareable():
		case !t.usable(c, now):
			t.retire(c, exchange.Expired)
		case c.http2.Reserve():
			return t.lend(c, need, now)
		case c.users == 0 && c.http2.Spent():
			t.retire(c, exchange.Stale)
		}
	}
	for n := s.idle.back; n != nil; {
		c := n.item
		n = n.prev
		switch {
		case !need.accepts(c):
		case t.usable(c, now):
			return t.lend(c, need, now)
		default:
			t.retire(c, exchange.Expired)
		}
	}
	return lease{}
}

func (t *Transport) usable(c *conn, now time.Time) bool {
	age := c.age
	if c.users > 0 {
		age.LastUsed = now
	}
	return keepalive.Usable(age, t.limits(), now)
}

// makeRoom closes an idle connection that the first waiter cannot use.
func (t *Transport) makeRoom(s *site) {
	if s.closing > 0 || s.stats.Idle == 0 {
		return
	}
	if s.idle.front != nil {
		t.retire(s.idle.front.item, exchange.Evicted)
		return
	}
	first := s.queue.front.item
	for n := s.shared.front; n != nil; n = n.next {
		// One that the waiter accepts is winding down a stream, and will serve it shortly.
		if c := n.item; c.users == 0 && !first.accepts(c) {
			t.retire(c, exchange.Evicted)
			return
		}
	}
}
