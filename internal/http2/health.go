package http2

import "time"

const (
	// quietPingInterval separates pings that no HEADERS or DATA came between. gRPC servers hang up on more.
	quietPingInterval = 5 * time.Minute

	// A ping goes early once this many callers have given up in one silence. It has earlyPingPatience and some round trips.
	earlyPingAfter    = 8
	earlyPingPatience = time.Second
)

// health finds a connection that has gone silent. Its times are by [connection.now].
type health struct {
	timer     *time.Timer
	watching  bool          // the timer is set
	since     time.Duration // from when on the server has owed an answer
	reads     int64         // connection.reads at that time, or at the last ping
	pinged    bool          // a ping is under way
	delivered int64         // connection.delivered when the wait for its answer began
	holdOff   time.Duration // no ping before then; HEADERS and DATA clear it
	silence   silence
}

// silence is a time in which nothing arrives, and callers give up.
type silence struct {
	reads    int64 // connection.reads throughout
	gaveUp   int
	deadline time.Duration // for an answer to its early ping; 0 before that is sent
}

// inUse reports whether some request waits for the server. It needs c.mu.
func (c *connection) inUse() bool { return len(c.streams) > 0 || c.backedUp > 0 }

// watchHealth is called before a request begins to wait for the server. It needs c.mu.
func (c *connection) watchHealth() {
	h := &c.health
	if c.inUse() || c.engine.pingAlways {
		return
	}
	// Silence adds up over requests that each give up before a ping is due.
	if reads := c.reads.Load(); reads != h.reads {
		h.since, h.reads, h.pinged = c.now(), reads, false
	}
	if !h.watching {
		c.startHealthTimer()
	}
}

func (c *connection) startHealthTimer() {
	h := &c.health
	h.watching = true
	h.timer = time.AfterFunc(h.since+c.engine.pingAfter-c.now(), c.checkHealth)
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
	h, e, delivered := &c.health, c.engine, c.delivered()
	if h.pinged && h.reads == c.reads.Load() {
		// On a slow link, the ping may still be behind an upload.
		moving := h.delivered < delivered && delivered < c.out.end()
		if moving {
			h.delivered = delivered
			h.timer.Reset(e.pingTimeout)
		}
		return moving
	}
	h.pinged = false
	if !c.inUse() && !e.pingAlways {
		h.watching = false
		return true
	}
	now := c.now()
	due := max(max(h.since, time.Duration(c.lastRead.Load()))+e.pingAfter, h.holdOff)
	if now < due {
		h.timer.Reset(min(due-now, e.pingAfter))
		return true
	}
	h.pinged, h.reads, h.delivered = true, c.reads.Load(), delivered
	c.out.ping(healthPing)
	h.timer.Reset(e.pingTimeout)
	return true
}

// pingAnswered reports whether the answer was still awaited. It needs c.mu.
func (c *connection) pingAnswered() bool {
	h := &c.health
	if !c.engine.pingAlways {
		h.holdOff = c.now() + quietPingInterval
	}
	if !h.pinged {
		return false
	}
	h.pinged = false
	h.timer.Reset(c.engine.pingAfter)
	return true
}

// gaveUpInSilence spares callers with short deadlines the long wait for a health ping. It only
// drains the connection, so a wrong guess costs one dial and no request. It needs c.mu.
func (c *connection) gaveUpInSilence() {
	s, now := &c.health.silence, c.now()
	if reads := c.reads.Load(); reads != s.reads {
		*s = silence{reads: reads}
	}
	s.gaveUp++
	switch {
	case s.deadline == 0 && s.gaveUp >= earlyPingAfter && now >= c.health.holdOff:
		s.deadline = now + earlyPingPatience + 4*c.roundTrip
		c.out.ping(healthPing)
	case s.deadline != 0 && now >= s.deadline:
		c.drain()
	}
}
