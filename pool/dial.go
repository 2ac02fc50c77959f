package pool

import (
	"context"
	"time"

	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/exchange"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/keepalive"
)

const (
	// spareGrace is how long a dial goes on once nobody waits for it. Its
	// connection serves the next request, even if each is too impatient for a handshake.
	spareGrace = 10 * time.Second
	// siblingPatience is how long a new HTTP/2 connection waits to learn whether another has room.
	siblingPatience = time.Second
)

// pendingDial holds a slot while its connection is being made.
type pendingDial struct {
	conn   *conn
	owner  *waiter // nil once it is a spare
	cancel context.CancelFunc
	grace  *time.Timer // for a spare
}

// startDial moves w from the queue to a dial of its own.
func (t *Transport) startDial(w *waiter, now time.Time) {
	s := w.site
	t.leaveQueue(w, now)
	s.dialing.pushBack(&w.place)
	t.count(s, func(s *Stats) {
		s.Dialing++
		s.Dials++
	})
	// The dialer sees the request's values, but not its end.
	ctx, cancel := context.WithCancel(context.WithoutCancel(w.req.Context()))
	w.dial = &pendingDial{conn: &conn{pool: t, site: s, route: w.route}, owner: w, cancel: cancel}
	go t.runDial(ctx, w.dial, w.target())
}

// disown makes d a spare.
func (t *Transport) disown(d *pendingDial) {
	d.owner.dial, d.owner = nil, nil
	if t.spares == nil {
		t.spares = map[*pendingDial]struct{}{}
	}
	t.spares[d] = struct{}{}
	if t.draining || t.keepsNothing() {
		d.cancel()
	} else {
		d.grace = time.AfterFunc(spareGrace, d.cancel)
	}
}

func (t *Transport) runDial(ctx context.Context, d *pendingDial, target dial.Target) {
	c := d.conn
	sock, isHTTP2, err := t.dialer.Dial(ctx, target)
	switch {
	case err != nil:
	case isHTTP2:
		c.http2, err = exchange.NewHTTP2(sock, t.base, c)
	default:
		c.http1 = exchange.NewHTTP1(sock, t.base, &t.batcher, c)
	}
	if err != nil {
		err = fault.MarkUnsent(err)
	}

	t.mu.Lock()
	defer t.unlock()
	if c.http2 != nil {
		t.deferToSibling(ctx, c)
	}
	now := time.Now()
	owner := t.endDial(d)
	if err == nil {
		t.adopt(c, owner, now)
	} else if owner != nil {
		t.settle(owner, lease{}, err, now)
	}
	t.dispatch(c.site, now)
}

// deferToSibling lets a burst of dials to an HTTP/2 origin end on one
// connection: the waiters go to an older one as soon as it can be shared. It
// releases t.mu while it waits.
func (t *Transport) deferToSibling(ctx context.Context, c *conn) {
	sibling := c.sibling()
	if sibling == nil {
		return
	}
	t.mu.Unlock()
	select {
	case <-sibling.http2.Settled():
	case <-time.After(siblingPatience):
	case <-ctx.Done():
	}
	t.mu.Lock()
	t.dispatch(c.site, time.Now())
}

// sibling returns the newest other HTTP/2 connection with room on c's route, or nil.
func (c *conn) sibling() *conn {
	for n := c.site.shared.back; n != nil; n = n.prev {
		if n.item != c && n.item.route == c.route && n.item.http2.HasRoom() {
			return n.item
		}
	}
	return nil
}

// endDial returns the waiter that still wants d's outcome, or nil.
func (t *Transport) endDial(d *pendingDial) *waiter {
	t.count(d.conn.site, func(s *Stats) { s.Dialing-- })
	if d.owner != nil {
		d.owner.dial = nil
		return d.owner
	}
	if d.grace != nil {
		d.grace.Stop()
	}
	if delete(t.spares, d); len(t.spares) == 0 {
		t.spares = nil // A map never shrinks.
	}
	return nil
}

// adopt gives the dial's slot to its connection, and the connection to its owner or to the pool.
func (t *Transport) adopt(c *conn, owner *waiter, now time.Time) {
	s := c.site
	t.serial++
	c.serial, c.state, c.age = t.serial, serving, keepalive.Idle[*conn]{Link: c, Created: now, LastUsed: now}
	c.inSite.item, c.available.item, c.inIdle.item = c, c, c
	s.conns.pushBack(&c.inSite)
	t.count(s, func(s *Stats) { s.Open++ })
	if c.http2 != nil {
		s.shared.pushBack(&c.available)
	}
	if owner != nil {
		if c.http2 != nil {
			c.http2.Reserve() // If the server has no room, the owner is to hear it from RoundTrip.
		}
		t.settle(owner, t.lend(c, &owner.demand, now), nil, now)
	}
	if owner == nil && t.keepsNothing() {
		t.retire(c, exchange.OneShot)
	}
	if t.update(c, now); c.http2 != nil && !c.used && c.sibling() != nil {
		t.retire(c, exchange.Evicted)
	}
}
