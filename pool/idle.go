package pool

import (
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/keepalive"
)

// sweepSpacing, times the idle connections, is the least time between two
// sweeps, so that sweeping costs the same share of time at any size. A late
// sweep does no harm: a connection's age is checked when it is taken.
const sweepSpacing = 100 * time.Microsecond

// sweeper is the one timer that closes expired connections.
type sweeper struct {
	timer     *time.Timer
	due       time.Time // zero while it is not running
	notBefore time.Time
}

// CloseIdleConnections closes the idle connections, and stops the dials that
// nobody waits for. As with [http.Transport], connections in use are left alone,
// and are closed when they fall idle unless another request comes first.
func (t *Transport) CloseIdleConnections() {
	t.mu.Lock()
	t.closeIdle = true
	for t.idle.front != nil {
		t.retire(t.idle.front.item, conn.Dismissed)
	}
	for _, p := range t.origins {
		for n := p.conns.front; n != nil && p.stats.Dialing > 0; n = n.next {
			if n.item.dial != nil {
				t.cancelDial(n.item)
			}
		}
	}
	if t.sweeper.timer != nil {
		t.sweeper.timer.Stop()
		t.sweeper = sweeper{}
	}
	t.unlock()
}

func (t *Transport) beginIdle(c *pooledConn) {
	t.idle.pushBack(&c.inIdle)
	t.count(c.pool, func(s *Stats) { s.Idle++ })
}

func (t *Transport) endIdle(c *pooledConn) {
	if c.inIdle.in != nil {
		c.inIdle.leave()
		t.count(c.pool, func(s *Stats) { s.Idle-- })
	}
}

// enforceIdleLimits is called for a connection that no waiter took.
func (t *Transport) enforceIdleLimits(c *pooledConn, now time.Time) {
	left, limited := keepalive.Remaining(c.age, t.limits(), now)
	switch {
	case c.followers.len > 0:
		return
	case t.keepsNothing():
		t.retire(c, conn.OneShot)
	case t.closeIdle:
		t.retire(c, conn.Dismissed)
	case limited && left <= 0:
		t.retire(c, conn.Expired)
	case limited:
		t.sweepBy(now.Add(left), now)
	}
	most := t.MaxIdle
	if most == 0 {
		most = max(defaultMaxIdle, t.MaxConnections)
	}
	for most > 0 && t.idle.len > most {
		t.retire(t.idle.front.item, conn.Evicted)
	}
}

// sweepBy leaves the timer alone if it is due soon enough, as it nearly always is.
func (t *Transport) sweepBy(due, now time.Time) {
	w := &t.sweeper
	if due.Before(w.notBefore) {
		due = w.notBefore
	}
	if !w.due.IsZero() && !due.Before(w.due) {
		return
	}
	w.due = due
	if w.timer == nil {
		w.timer = time.AfterFunc(due.Sub(now), t.sweep)
	} else {
		w.timer.Reset(due.Sub(now))
	}
}

func (t *Transport) sweep() {
	t.mu.Lock()
	now := time.Now()
	idle := make([]keepalive.Idle[*pooledConn], 0, t.idle.len)
	for n := t.idle.front; n != nil; n = n.next {
		idle = append(idle, n.item.age)
	}
	usable, expired := keepalive.Sweep(idle, t.limits(), now)
	for _, entry := range expired {
		t.retire(entry.Link, conn.Expired)
	}
	t.sweeper.due, t.sweeper.notBefore = time.Time{}, now.Add(time.Duration(len(usable))*sweepSpacing)
	for _, entry := range usable {
		if left, limited := keepalive.Remaining(entry, t.limits(), now); limited {
			t.sweepBy(now.Add(left), now)
		}
	}
	t.unlock()
}
