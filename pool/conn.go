package pool

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/exchange"
	"github.com/steady/steady/keepalive"
)

// errNotKept goes to httptrace's PutIdleConn.
var errNotKept = errors.New("http: putIdleConn: the pool did not keep the connection")

// conn is a connection and its slot. It has at most one user if it is HTTP/1.1.
type conn struct {
	pool  *Transport
	site  *site
	route route
	http1 *exchange.HTTP1 // one of these two is set once it is dialed
	http2 *exchange.HTTP2

	serial uint64 // rises with each connection
	state  connState
	reason exchange.Reason // why it was retired
	users  int
	used   bool
	age    keepalive.Idle[*conn]

	inSite    node[conn] // site.conns
	available node[conn] // site.idle or site.shared
	inIdle    node[conn] // Transport.idle
}

type connState uint8

const (
	unborn  connState = iota // still with its dial
	serving                  // may be given to a request
	retired                  // closes when its last user leaves
	closed                   // closed, or in Transport.doomed
)

// lease is one request's hold on a connection.
type lease struct {
	conn   *conn
	use    exchange.Use
	reason exchange.Reason // after a failure
	died   bool            // and the connection was to blame
}

func (c *conn) roundTrip(r *exchange.Request, use exchange.Use) (*http.Response, exchange.Failure) {
	if c.http2 != nil {
		return c.http2.RoundTrip(r, use)
	}
	return c.http1.RoundTrip(r, use)
}

func (c *conn) closeSocket() {
	if c.http2 != nil {
		c.http2.Close()
	} else {
		c.http1.Close()
	}
}

func (c *conn) openBodies() int {
	if c.http2 != nil {
		return c.http2.OpenBodies()
	}
	return c.http1.OpenBodies()
}

// Release implements exchange.Slot.
func (c *conn) Release(ending exchange.Ending) (err error) {
	t, now := c.pool, time.Now()
	t.mu.Lock()
	t.endUse(c, ending, now)
	if t.update(c, now); c.state != serving {
		err = errNotKept
	}
	t.unlock()
	if ending.Reason == exchange.Leaked {
		t.logger().Warn("pool: a response body was never closed; close every body to free its connection at once",
			"origin", c.site.origin.String())
	}
	return err
}

// Changed implements exchange.Slot.
func (c *conn) Changed() {
	t, now := c.pool, time.Now()
	t.mu.Lock()
	if c.state != unborn {
		t.update(c, now)
	}
	t.unlock()
}

// lend adds a user to c. An HTTP/2 stream must have been reserved.
func (t *Transport) lend(c *conn, need *demand, now time.Time) lease {
	use := exchange.Use{Reused: c.used}
	if c.inIdle.in != nil {
		use.WasIdle, use.IdleFor = true, max(now.Sub(c.age.LastUsed), 0)
		t.endIdle(c)
	}
	use.Crowded = c.users > 0 || c.http2 == nil && t.total.Open-t.total.Idle > 1
	if c.used {
		t.count(c.site, func(s *Stats) { s.Reuses++ })
	}
	c.users, c.used = c.users+1, true
	if c.http2 == nil {
		c.available.leave()
	} else if need.oneShot {
		t.retire(c, exchange.OneShot)
	}
	return lease{conn: c, use: use}
}

// endUse takes a user off c. Call t.update next.
func (t *Transport) endUse(c *conn, ending exchange.Ending, now time.Time) {
	c.users--
	c.age.LastUsed, c.age.ServerLimit = now, ending.ServerLimit
	c.site.watch.lastFreed = now
	if ending.Reason == exchange.Leaked {
		t.rescue.succeeded()
	}
	if c.http2 == nil && ending.Reason != exchange.Finished {
		t.retire(c, ending.Reason)
	}
}

// update acts on a change to c: it offers c to the waiters, and then keeps it or closes it.
func (t *Transport) update(c *conn, now time.Time) {
	s := c.site
	switch {
	case c.state == closed:
	case c.http2 != nil && c.http2.Closed():
		t.retire(c, exchange.Stale)
		t.doom(c)
	case c.users > 0 || c.inIdle.in != nil:
	case c.state == retired:
		t.doom(c)
	default:
		t.beginIdle(c)
	}
	t.dispatch(s, now)
	if c.inIdle.in != nil {
		t.enforceIdleLimits(c, now)
	}
}

// retire keeps further requests off c, and closes it as soon as it has no user.
func (t *Transport) retire(c *conn, reason exchange.Reason) {
	if c.state == serving {
		c.state, c.reason = retired, reason
		c.available.leave()
	}
	if c.users == 0 {
		t.doom(c)
	}
}

func (t *Transport) doom(c *conn) {
	if c.state != closed {
		c.state = closed
		c.site.closing++
		t.endIdle(c)
		t.doomed = append(t.doomed, c)
	}
}

// unlock releases t.mu, closes the doomed connections, and only then frees their slots.
func (t *Transport) unlock() {
	for len(t.doomed) > 0 {
		doomed := t.doomed
		t.doomed = nil
		t.mu.Unlock()
		for _, c := range doomed {
			c.closeSocket()
		}
		now := time.Now()
		t.mu.Lock()
		for _, c := range doomed {
			c.inSite.leave()
			c.site.closing--
			c.site.watch.lastFreed = now
			t.count(c.site, func(s *Stats) {
				s.Open--
				s.Closed.add(c.reason)
			})
			t.dispatch(c.site, now)
		}
	}
	t.mu.Unlock()
}
