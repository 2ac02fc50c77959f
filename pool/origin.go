package pool

import (
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/keepalive"
)

// originPool is the pool's state for one origin. It exists only while the origin
// has a connection, a dial or a request.
//
// A slot is taken from the start of a dial until the socket is closed, whatever the
// protocol, unless the connection has been draining for too long.
type originPool struct {
	origin origin.Origin
	conns  list[pooledConn] // all of them, from the start of their dials, the oldest first
	ready  list[pooledConn] // those with room for a request, the most recently freed last
	coming list[pooledConn] // those that expect room for more requests than they have

	dialing list[waiter] // each has a dial of its own, and takes whatever comes first
	queue   list[waiter] // stopped by the limit, in the order they came

	users     int // requests on its connections
	closing   int // slots that are about to come free
	detached  int // connections that no longer take a slot
	resending int // slots kept for requests that have just lost their connections
	watch     queueWatch
	stats     Stats
}

func (t *Transport) originPoolFor(o origin.Origin) *originPool {
	p := t.origins[o]
	if p == nil {
		if t.origins == nil {
			t.origins = map[origin.Origin]*originPool{}
		}
		p = &originPool{origin: o.Clone()}
		t.origins[p.origin] = p
	}
	return p
}

func (t *Transport) atLimit(p *originPool) bool {
	return t.MaxConnections > 0 && p.conns.len-p.detached+p.resending >= t.MaxConnections
}

// dispatch serves p's waiters in order, as far as connections and slots allow.
// Every change to an originPool ends with it.
func (t *Transport) dispatch(p *originPool, now time.Time) {
	for p.ready.len > 0 && p.dialing.front != nil && t.serve(p.dialing.front.item, now) { //nolint:revive // serve shortens the list.
	}
	for p.queue.front != nil {
		w := p.queue.front.item
		if t.serve(w, now) || t.follow(w, now) {
			continue
		}
		if t.atLimit(p) {
			t.makeRoom(p)
			t.markQueued(p, now)
			return
		}
		t.startDial(w, now)
	}
	if p.conns.len == 0 && p.users == 0 && p.resending == 0 && t.origins[p.origin] == p {
		p.watch.stop()
		delete(t.origins, p.origin)
		if len(t.origins) == 0 {
			t.origins = nil // A map never shrinks.
		}
	}
}

// serve gives w a connection that exists already, if one will do.
func (t *Transport) serve(w *waiter, now time.Time) bool {
	held := t.take(w.pool, &w.demand, now)
	if held.conn != nil {
		t.settle(w, held, nil, now)
	}
	return held.conn != nil
}

// take leases a connection that meets need, if there is one, and retires the expired ones that it meets.
func (t *Transport) take(p *originPool, need *demand, now time.Time) lease {
	for n := p.ready.back; n != nil; {
		c := n.item
		n = n.prev
		switch {
		case !need.accepts(c):
		case !t.usable(c, now):
			t.retire(c, conn.Expired)
		case c.dest.addresses.Admit(c.address, need.avoid, now):
			return t.lend(c, need, now)
		}
	}
	return lease{}
}

func (t *Transport) usable(c *pooledConn, now time.Time) bool {
	age := c.age
	if c.users > 0 {
		age.LastUsed = now
	}
	return keepalive.Usable(age, t.limits(), now)
}

// makeRoom frees a slot for the first waiter, if one is held by something that cannot serve it:
// a connection with room that it has passed over, or a dial that nobody waits for.
func (t *Transport) makeRoom(p *originPool) {
	if p.closing > 0 || p.resending > 0 {
		return
	}
	need := &p.queue.front.item.demand
	var passedOver *pooledConn
	for n := p.ready.front; n != nil; n = n.next {
		if c := n.item; c.users == 0 {
			t.retire(c, conn.Evicted)
			return
		} else if c.dest.route == need.route {
			passedOver = c
		}
	}
	if passedOver == nil {
		t.cancelSpareDial(p)
	} else if need.avoid == "" { // Its address is set aside. A hedge is not worth a connection's life.
		t.retire(passedOver, conn.Evicted)
	}
}
