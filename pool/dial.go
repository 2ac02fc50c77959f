package pool

import (
	"context"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/http1"
	"github.com/steady/steady/keepalive"
)

// spareTime is how long a dial goes on once nobody waits for it. Its connection
// serves the next request, even if each is too impatient for a handshake.
const spareTime = 10 * time.Second

// pendingDial is a connection that is being made.
type pendingDial struct {
	race     *dial.Race
	owner    *waiter // nil once it is a spare
	began    time.Time
	cancel   context.CancelFunc
	expiry   *time.Timer // of a spare
	canceled bool        // it is giving way to a waiter
}

// startDial moves w from the queue to a dial of its own.
func (t *Transport) startDial(w *waiter, now time.Time) {
	p := w.pool
	t.leaveList(w, now)
	p.dialing.pushBack(&w.place)
	t.count(p, func(s *Stats) {
		s.Dialing++
		s.Dials++
	})
	c := &pooledConn{transport: t, pool: p, dest: t.destinationFor(p, &w.demand)}
	c.inConns.item, c.inReady.item, c.inLeaders.item, c.inIdle.item = c, c, c, c
	p.conns.pushBack(&c.inConns)

	// The dialer sees the request's values, but not its end.
	ctx, cancel := context.WithCancel(context.WithoutCancel(w.ctx))
	c.dial = &pendingDial{race: t.dialer.NewRace(w.target(&c.dest.addresses)), owner: w, began: now, cancel: cancel}
	w.dialing = c
	if w.oneShot || w.probe != "" {
		t.acceptFollowers(c, 1)
	} else {
		t.acceptFollowers(c, c.dest.limit)
	}
	go t.runDial(ctx, c, c.dial.race)
}

// disown makes c's dial a spare.
func (t *Transport) disown(c *pooledConn) {
	d := c.dial
	d.owner.dialing, d.owner = nil, nil
	if (t.closeIdle || t.keepsNothing()) && c.followers.len == 0 {
		t.cancelDial(c)
	} else {
		d.expiry = time.AfterFunc(spareTime, d.cancel)
	}
}

// cancelDial stops a spare, whose slot comes free shortly.
func (t *Transport) cancelDial(c *pooledConn) {
	if d := c.dial; d.owner == nil && c.followers.len == 0 && !d.canceled {
		d.canceled = true
		c.pool.closing++
		t.markOverdue(c)
		d.cancel()
	}
}

// cancelSpareDial has a dial that nobody has waited for give way. The oldest is spared, so that a slow handshake can finish.
func (t *Transport) cancelSpareDial(p *originPool) {
	spare := t.MaxConnections > 1
	for n, left := p.conns.front, p.stats.Dialing; n != nil && left > 0 && p.closing == 0; n = n.next {
		if c := n.item; c.dial != nil {
			if !spare && c.overdue && time.Since(c.dial.began) >= followTime {
				t.cancelDial(c)
			}
			spare, left = false, left-1
		}
	}
}

func (t *Transport) runDial(ctx context.Context, c *pooledConn, race *dial.Race) {
	target := race.Target
	sock, address, err := race.Run(ctx)
	var engine conn.Conn
	if err == nil {
		engine, err = t.openEngine(ctx, sock, target, c)
	} else if ctx.Err() == nil {
		t.dialer.Refresh(ctx, target)
	}
	t.mu.Lock()
	defer t.unlock()
	now := time.Now()
	owner := t.endDial(c)
	if err == nil {
		c.engine, c.address = engine, address
		t.adopt(c, owner, now)
		return
	}
	c.inConns.leave()
	if ctx.Err() == nil && target.Probe == "" {
		c.dest.limit = 1 // Each waiter is to hear for itself, and not one after another.
	}
	t.dismissFollowers(c)
	t.destinations.release(c.dest)
	switch {
	case owner == nil:
	case target.Probe != "": // It passed over connections that can still serve it.
		owner.probe = ""
		t.requeue(owner)
	default:
		t.settle(owner, lease{}, fault.MarkUnsent(err), now)
	}
	t.dispatch(c.pool, now)
}

// openEngine is the one place where the pool meets a protocol.
func (t *Transport) openEngine(ctx context.Context, sock *conn.Socket, target dial.Target, owner conn.Owner) (conn.Conn, error) {
	if t.dialer.SpeaksHTTP2(sock, target) {
		return t.http2.Open(ctx, sock, owner)
	}
	return http1.Open(sock, t.base, owner), nil
}

// endDial returns the waiter that still wants the outcome of c's dial, or nil.
func (t *Transport) endDial(c *pooledConn) *waiter {
	d := c.dial
	c.dial, c.overdue = nil, false
	c.stopTimer()
	t.count(c.pool, func(s *Stats) { s.Dialing-- })
	if d.canceled {
		c.pool.closing--
	}
	if d.expiry != nil {
		d.expiry.Stop()
	}
	if d.owner != nil {
		d.owner.dialing = nil
	}
	return d.owner
}

// adopt gives a new connection to its dial's owner, or to the pool.
func (t *Transport) adopt(c *pooledConn, owner *waiter, now time.Time) {
	p, status := c.pool, c.engine.Status()
	t.serial++
	c.serial, c.state, c.limit = t.serial, serving, status.Limit
	c.age = keepalive.Idle[*pooledConn]{Link: c, Created: now, LastUsed: now}
	t.count(p, func(s *Stats) { s.Open++ })
	unforeseen := c.expected == 1 && max(status.Limit, status.Expected) > 1
	switch {
	case unforeseen && c.redundant(owner, now):
		t.retire(c, conn.Evicted)
		if owner != nil {
			t.requeue(owner)
		}
	case owner != nil: // If the server has no room after all, the owner is to hear it from the engine.
		t.settle(owner, t.lend(c, &owner.demand, now), nil, now)
	case t.keepsNothing():
		t.retire(c, conn.OneShot)
	}
	t.update(c, conn.Stale, now)
}

// redundant reports whether another connection has, or is about to have, room for what c was dialed for.
// A burst to an unknown origin dials once for each request, though one connection may carry them all.
func (c *pooledConn) redundant(owner *waiter, now time.Time) bool {
	need := &demand{route: c.dest.route}
	if owner != nil {
		need = &owner.demand
	}
	for n := c.pool.ready.back; n != nil && !need.oneShot; n = n.prev {
		if other := n.item; need.accepts(other) && other.dest.addresses.Admit(other.address, need.avoid, now) {
			return true
		}
	}
	return c.pool.leaderFor(need, now) != nil
}
