package pool

import "time"

// A request follows a connection that is about to have room for it, instead of
// dialing. So a burst to an origin whose connections are shared dials only one.

// followTime is how long such room is waited for. It is also the age at which a dial that nobody waits for gives way.
const followTime = time.Second

// expectRoom opens c to followers, up to limit requests in all.
func (t *Transport) expectRoom(c *pooledConn, limit int) {
	c.expected = limit
	if c.overdue {
		return
	}
	if c.inComing.in == nil && (limit > 1 || c.state != dialing) {
		c.pool.coming.pushBack(&c.inComing)
	}
	if c.timer == nil {
		t.after(c, followTime, func() { t.giveUpOn(c) })
	}
}

// giveUpOn sends c's followers back to the queue, and lets it have no more.
func (t *Transport) giveUpOn(c *pooledConn) {
	c.overdue = true
	t.dismissFollowers(c)
}

// roomCame is called when c's limit is known.
func (t *Transport) roomCame(c *pooledConn) {
	c.stopTimer()
	c.expected, c.overdue = 0, false
	if c.limit > 0 {
		c.dest.limit = c.limit
	}
	t.dismissFollowers(c)
}

// follow moves w from the queue to a connection that expects room for it, if there is one.
func (t *Transport) follow(w *waiter, now time.Time) bool {
	c := w.pool.comingFor(&w.demand, now)
	if c != nil {
		t.leaveList(w, now)
		w.following = c
		c.followers.pushBack(&w.place)
	}
	return c != nil
}

func (p *originPool) comingFor(need *demand, now time.Time) *pooledConn {
	for n := p.coming.front; n != nil && !need.oneShot && need.probe == ""; n = n.next {
		c := n.item
		taken := c.users + c.followers.len
		if c.dial != nil && c.dial.owner != nil {
			taken++
		}
		switch {
		case taken >= c.expected || c.dest.route != need.route:
		case c.dial != nil && c.dial.avoid == need.avoid, c.dial == nil && c.dest.addresses.Admit(c.address, need.avoid, now):
			return c
		}
	}
	return nil
}

func (t *Transport) dismissFollowers(c *pooledConn) {
	c.inComing.leave()
	for c.followers.back != nil {
		t.requeue(c.followers.back.item)
	}
}
