package pool

import "time"

// A request follows a connection that is about to have room for it, instead of
// dialing. So a burst to an origin whose connections are shared dials only one.

// followTime is how long such room is waited for. It is also the age at which a dial that nobody waits for gives way.
const followTime = time.Second

// acceptFollowers opens c to followers, up to limit requests in all.
func (t *Transport) acceptFollowers(c *pooledConn, limit int) {
	c.expected = limit
	if c.overdue {
		return
	}
	if c.inLeaders.in == nil && (limit > 1 || c.state != dialing) {
		c.pool.leaders.pushBack(&c.inLeaders)
	}
	if c.timer == nil {
		t.after(c, followTime, func() { t.markOverdue(c) })
	}
}

// markOverdue sends c's followers back to the queue, and lets it have no more.
func (t *Transport) markOverdue(c *pooledConn) {
	c.overdue = true
	t.dismissFollowers(c)
}

// noteLimit is called when c's limit is known.
func (t *Transport) noteLimit(c *pooledConn) {
	c.stopTimer()
	c.expected, c.overdue = 0, false
	if c.limit > 0 {
		c.dest.limit = c.limit
	}
	t.dismissFollowers(c)
}

// leaderFor returns a connection that expects room for need, or nil.
func (p *originPool) leaderFor(need *demand, now time.Time) *pooledConn {
	for n := p.leaders.front; n != nil && !need.oneShot && need.probe == ""; n = n.next {
		c := n.item
		taken := c.users + c.followers.len
		if c.dial != nil && c.dial.owner != nil {
			taken++
		}
		switch {
		case taken >= c.expected || c.dest.route != need.route:
		case c.dial != nil && c.dial.race.Target.Avoid == need.avoid, c.dial == nil && c.dest.addresses.Admit(c.address, need.avoid, now):
			return c
		}
	}
	return nil
}

func (t *Transport) dismissFollowers(c *pooledConn) {
	c.inLeaders.leave()
	for c.followers.back != nil {
		t.requeue(c.followers.back.item)
	}
}
