package pool

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/keepalive"
)

// drainTime is how long a connection that takes no new request still holds its slot.
const drainTime = time.Second

// errNotKept goes to httptrace's PutIdleConn.
var errNotKept = errors.New("http: putIdleConn: the pool did not keep the connection")

// pooledConn is a connection and its slot, from the start of its dial. It implements conn.Owner.
type pooledConn struct {
	transport *Transport
	pool      *originPool
	dest      *destination
	dial      *pendingDial // until it has ended
	engine    conn.Conn    // from then on
	died      atomic.Bool  // under a request
	address   string       // of its peer

	state    connState
	reason   conn.Reason // why it was retired
	serial   uint64      // rises with each connection
	users    int
	limit    int // on users, as its engine last said
	used     bool
	detached bool // it no longer takes a slot
	age      keepalive.Idle[*pooledConn]

	expected  int          // what limit will soon be, while it is in pool.leaders
	followers list[waiter] // wait for that room
	overdue   bool         // its dial, or that room, has taken too long
	timer     *time.Timer  // for overdue or, once retired, for detached

	inConns, inReady, inLeaders node[pooledConn] // of its originPool
	inIdle                      node[pooledConn] // Transport.idle
}

type connState uint8

const (
	dialing connState = iota
	serving           // may be given to a request
	retired           // closes when its last user leaves
	closed            // closed, or in Transport.toClose
)

// lease is one request's room on a connection.
type lease struct {
	conn     *pooledConn
	use      conn.Use
	answered uint64 // conn.dest.answered at the time
}

// Release implements conn.Owner.
func (c *pooledConn) Release(ending conn.Ending) (err error) {
	t, p, now := c.transport, c.pool, time.Now()
	if ending.Reason == conn.Died {
		c.died.Store(true)
	}
	if ending.Reason == conn.Died || blames(ending.StatusCode) || ending.Reason == conn.Canceled && fault.TooSlow(ending.Err) {
		c.blame()
	}
	t.mu.Lock()
	p.watch.account(p, now)
	c.users--
	p.users--
	if ending.Stage != conn.Final {
		p.resending++ // The request keeps its turn until Transport.send has decided.
	}
	t.noteEnding(c, ending, now)
	t.update(c, ending.Reason, now)
	if c.state != serving {
		err = errNotKept
	}
	t.unlock()
	if ending.Reason == conn.Leaked {
		t.logger().Warn("pool: a response body was never closed; close every body to free its connection at once",
			"origin", p.origin.String())
	}
	return err
}

func (t *Transport) noteEnding(c *pooledConn, ending conn.Ending, now time.Time) {
	timedOut := ending.Silent && fault.TooSlow(ending.Err) && !errors.Is(ending.Err, fault.ErrOvertaken)
	foundDead := ending.Stage != conn.Final && (ending.Reason == conn.Died || ending.Reason == conn.Stale && c.engine.Status().Closed)
	if timedOut {
		t.retire(c, conn.Canceled)
	}
	if (timedOut || foundDead) && c.age.LastUsed.After(c.age.Created) {
		t.dropIdleLike(c)
	}
	if ending.Reason != conn.Unused {
		c.age.LastUsed, c.age.ServerLimit = now, ending.ServerLimit
	}
	if ending.Reason == conn.Finished {
		c.dest.answered++
	}
}

// Changed implements conn.Owner.
func (c *pooledConn) Changed() {
	t, now := c.transport, time.Now()
	t.mu.Lock()
	if c.state != dialing {
		t.update(c, conn.Stale, now)
	}
	t.unlock()
}

// lend adds a user to c, which has room.
func (t *Transport) lend(c *pooledConn, need *demand, now time.Time) lease {
	p, use := c.pool, conn.Use{Reused: c.used}
	if c.inIdle.in != nil {
		use.WasIdle, use.IdleFor = true, max(now.Sub(c.age.LastUsed), 0)
		t.endIdle(c)
	}
	if c.used {
		t.count(p, func(s *Stats) { s.Reuses++ })
	}
	p.watch.account(p, now)
	c.users, c.used = c.users+1, true
	p.users++
	if c.users >= c.limit {
		c.inReady.leave()
	}
	if need.oneShot {
		t.retire(c, conn.OneShot)
	}
	return lease{conn: c, use: use, answered: c.dest.answered}
}

// update acts on a change to c: it offers c to the waiters, and then keeps it or closes it.
// If its engine has given it up, reason is why.
func (t *Transport) update(c *pooledConn, reason conn.Reason, now time.Time) {
	status := c.engine.Status()
	if status.Closed || status.Draining {
		t.retire(c, reason)
	}
	if c.state == retired && (c.users == 0 || status.Closed) {
		t.closeLater(c)
	}
	if c.state == serving {
		t.noteRoom(c, status, now)
	}
	t.dispatch(c.pool, now)
	if c.inIdle.in != nil {
		t.enforceIdleLimits(c, now)
	}
}

// noteRoom puts a serving connection into the lists that its status calls for, and
// offers it to those who wait for a dial. They came before anyone in the queue.
func (t *Transport) noteRoom(c *pooledConn, status conn.Status, now time.Time) {
	p := c.pool
	c.limit = status.Limit
	if c.users >= c.limit {
		c.inReady.leave()
	} else if c.inReady.in == nil {
		p.ready.pushBack(&c.inReady)
	}
	t.offer(c, &c.followers, now)
	t.offer(c, &p.dialing, now)
	for n := p.leaders.front; n != nil; n = n.next {
		t.offer(c, &n.item.followers, now)
	}
	if c.state != serving {
		return
	}
	if status.Expected > status.Limit {
		t.acceptFollowers(c, status.Expected)
	} else if c.expected > 0 {
		t.noteLimit(c)
	}
	if c.users == 0 && c.inIdle.in == nil {
		t.beginIdle(c)
	}
}

// offer gives c's room to as many of waiters as can use it.
func (t *Transport) offer(c *pooledConn, waiters *list[waiter], now time.Time) {
	for n := waiters.front; n != nil && c.inReady.in != nil; {
		w := n.item
		n = n.next
		if t.usableFor(c, &w.demand, now) {
			t.settle(w, t.lend(c, &w.demand, now), nil, now)
		}
	}
}

// retire keeps further requests off c, and closes it as soon as it has no user.
func (t *Transport) retire(c *pooledConn, reason conn.Reason) {
	if c.state != serving {
		return
	}
	c.state, c.reason = retired, reason
	c.inReady.leave()
	t.dismissFollowers(c)
	c.stopTimer()
	switch {
	case c.users == 0:
		t.closeLater(c)
	case reason != conn.OneShot || c.users > 1:
		t.after(c, drainTime, func() {
			c.detached = true
			c.pool.detached++
		})
	}
}

// after runs f under the lock once d has passed, unless c's timer is stopped or set again first.
func (t *Transport) after(c *pooledConn, d time.Duration, f func()) {
	c.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		t.mu.Lock()
		defer t.unlock()
		if c.timer == timer {
			c.timer = nil
			f()
			t.dispatch(c.pool, time.Now())
		}
	})
	c.timer = timer
}

func (c *pooledConn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (t *Transport) closeLater(c *pooledConn) {
	c.state = closed
	c.stopTimer()
	if !c.detached {
		c.pool.closing++
	}
	t.endIdle(c)
	t.toClose = append(t.toClose, c)
}

// unlock releases t.mu and does what may not be done under it. A slot is freed only after its socket is closed.
func (t *Transport) unlock() {
	for len(t.toClose) > 0 {
		conns := t.toClose
		t.toClose = nil
		t.mu.Unlock()
		for _, c := range conns {
			c.engine.Close()
		}
		now := time.Now()
		t.mu.Lock()
		for _, c := range conns {
			t.remove(c, now)
		}
	}
	warnings := t.toWarn
	t.toWarn = nil
	t.mu.Unlock()
	for _, w := range warnings {
		w.log(t.logger())
	}
}

func (t *Transport) remove(c *pooledConn, now time.Time) {
	p := c.pool
	c.inConns.leave()
	if c.detached {
		p.detached--
	} else {
		p.closing--
	}
	t.count(p, func(s *Stats) {
		s.Open--
		s.Closed.add(c.reason)
	})
	t.destinations.release(c.dest)
	t.dispatch(p, now)
}
