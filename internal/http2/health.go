package http2

import "time"

// quietPingInterval separates pings that no HEADERS or DATA came between. gRPC servers hang up on more.
const quietPingInterval = 5 * time.Minute

// health finds a connection that has gone silent. Its times are by [connection.now].
type health struct {
	timer    *time.Timer
	watching bool          // the timer is set
	since    time.Duration // from when on an answer could be expected
	pinged   bool          // a ping is under way
	reads    int64         // connection.reads at that ping
	holdOff  time.Duration // no ping before then; HEADERS and DATA clear it
}

// watchHealth is called as the connection begins to wait for the server. It needs c.mu.
func (c *connection) watchHealth() {
	h := &c.health
	h.since = c.now()
	if !h.watching {
		h.watching = true
		h.timer = time.AfterFunc(c.engine.pingAfter, c.checkHealth)
	}
}

func (c *connection) checkHealth() {
	c.mu.Lock()
	lost := c.err == nil && !c.probe()
	c.unlock()
	if lost {
		c.engine.count("conn_close_lost_ping")
		c.shutDown(errPingTimeout)
	}
}

// probe sends a ping if one is due, and sets the timer. It reports false if the last one brought no answer.
func (c *connection) probe() bool {
	h, e := &c.health, c.engine
	if h.pinged && h.reads == c.reads.Load() {
		return false
	}
	h.pinged = false
	if len(c.streams) == 0 && !e.pingAlways {
		h.watching = false
		return true
	}
	now := c.now()
	due := max(max(h.since, time.Duration(c.lastRead.Load()))+e.pingAfter, h.holdOff)
	if now < due {
		h.timer.Reset(min(due-now, e.pingAfter))
		return true
	}
	h.pinged, h.reads = true, c.reads.Load()
	c.out.ping(0)
	h.timer.Reset(e.pingTimeout)
	return true
}

// pingAnswered needs c.mu.
func (c *connection) pingAnswered() {
	h := &c.health
	h.pinged = false
	h.timer.Reset(c.engine.pingAfter)
	if !c.engine.pingAlways {
		h.holdOff = c.now() + quietPingInterval
	}
}
