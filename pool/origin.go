package pool

import (
	"cmp"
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
	origin  origin.Origin
	conns   list[pooledConn] // all of them, from the start of their dials, the oldest first
	ready   list[pooledConn] // those with room for a request, the most recently freed last
	leaders list[pooledConn] // those that expect room for more requests than they have, and take followers

	dialing list[waiter] // each has a dial of its own, and takes whatever comes first
	queue   list[waiter] // stopped by the limit, in the order they came

	users     int         // requests on its connections
	closing   int         // slots that are about to come free
	detached  int         // connections that no longer take a slot
	resending int         // slots kept for requests that have just lost their connections
	watch     *queueWatch // nil until a request has stood at the limit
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
	for p.queue.front != nil {
		w := p.queue.front.item
		if held := t.take(p, &w.demand, now); held.conn != nil {
			t.settle(w, held, nil, now)
			continue
		}
		switch c := p.leaderFor(&w.demand, now); {
		case c != nil:
			t.leaveList(w, now)
			w.following = c
			c.followers.pushBack(&w.place)
		case !t.atLimit(p):
			t.startDial(w, now)
		case p.stats.Idle == 0 && p.closing == 0 && (w.avoid != "" || w.probe != ""):
			w.avoid, w.probe = "", ""
		default:
			t.makeRoom(p)
			t.markQueued(p, now)
			return
		}
	}
	if p.conns.len == 0 && p.users == 0 && p.resending == 0 && t.origins[p.origin] == p {
		p.watch.stop()
		delete(t.origins, p.origin)
		if len(t.origins) == 0 {
			t.origins = nil // A map never shrinks.
		}
	}
}

// take leases a connection that meets need, if there is one. One whose address has
// failed comes last, so that only a request which was chosen for it runs that risk.
func (t *Transport) take(p *originPool, need *demand, now time.Time) lease {
	var suspect *pooledConn
	for n := p.ready.back; n != nil; {
		c := n.item
		n = n.prev
		if need.accepts(c) && need.probe == "" && c.dest.addresses.Suspect(c.address) {
			suspect = cmp.Or(suspect, c)
		} else if t.usableFor(c, need, now) {
			return t.lend(c, need, now)
		}
	}
	if suspect != nil && t.usableFor(suspect, need, now) {
		return t.lend(suspect, need, now)
	}
	return lease{}
}

// usableFor reports whether c, which has room, is to carry need's request. It retires c if that has expired.
func (t *Transport) usableFor(c *pooledConn, need *demand, now time.Time) bool {
	if !need.accepts(c) {
		return false
	}
	age := c.age
	if c.users > 0 {
		age.LastUsed = now
	}
	if !keepalive.Usable(age, t.limits(), now) {
		t.retire(c, conn.Expired)
		return false
	}
	return need.probe != "" || c.dest.addresses.Admit(c.address, need.avoid, now)
}

// makeRoom frees a slot for the first waiter, if one is held by something that cannot serve it:
// a connection with room that it has passed over, or a dial that nobody waits for.
func (t *Transport) makeRoom(p *originPool) {
	if p.closing > 0 || p.resending > 0 {
		return
	}
	for n := p.ready.front; n != nil; n = n.next {
		if n.item.users == 0 {
			t.retire(n.item, conn.Evicted)
			return
		}
	}
	t.cancelSpareDial(p)
	if p.ready.front != nil && p.closing == 0 && p.holders().draining == 0 {
		t.retire(p.ready.front.item, conn.Evicted)
	}
}
