package pool

import (
	"runtime"
	"time"
)

const (
	// stallAfter is how long a queue stands with nothing freed before dropped bodies are suspected.
	stallAfter = time.Second
	// longWait is the wait that earns a warning.
	longWait = 3 * time.Second
	// longestRescueGap ends the back-off between collections that free nothing.
	longestRescueGap = time.Minute
)

// queueWatch looks at an origin's queue for as long as anyone is in it.
type queueWatch struct {
	timer     *time.Timer // nil while it is not running
	lastFreed time.Time
	warned    bool // since the queue was last empty
}

func (w *queueWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// rescue paces the garbage collections that find dropped bodies. An idle
// process would otherwise run none, and its waiters would stand for ever.
type rescue struct {
	last time.Time
	gap  time.Duration
}

// due reports whether a collection may run now, and if so counts it.
func (r *rescue) due(now time.Time) bool {
	since := now.Sub(r.last)
	if since < r.gap {
		return false
	}
	if since > 2*longestRescueGap {
		r.gap = 0
	}
	r.last, r.gap = now, min(max(2*r.gap, 2*stallAfter), longestRescueGap)
	return true
}

// succeeded ends the back-off: this program does drop bodies.
func (r *rescue) succeeded() { r.gap = 0 }

func (t *Transport) watchQueue(s *site) {
	if s.watch.timer == nil {
		s.watch.timer = time.AfterFunc(stallAfter, func() { t.inspectQueue(s) })
	}
}

func (t *Transport) inspectQueue(s *site) {
	t.mu.Lock()
	if s.queue.len == 0 || s.watch.timer == nil {
		s.watch.stop()
		t.mu.Unlock()
		return
	}
	now := time.Now()
	waited := now.Sub(s.queue.front.item.since)
	stalled := min(waited, now.Sub(s.watch.lastFreed))
	s.watch.timer.Reset(stallAfter - max(stalled, 0)%stallAfter)
	var bodies int
	for n := s.conns.front; n != nil; n = n.next {
		bodies += n.item.openBodies()
	}
	collect := stalled >= stallAfter && bodies > 0 && t.rescue.due(now)
	warn := waited >= longWait && !s.watch.warned
	s.watch.warned = s.watch.warned || warn
	stats := s.stats
	t.mu.Unlock()

	if warn {
		t.logger().Warn("pool: requests are waiting long for a connection",
			"origin", s.origin.String(), "limit", t.MaxConnections, "waiting", stats.Waiting,
			"waited", waited.Round(time.Millisecond), "cause", likelyCause(stats, bodies, stalled))
	}
	if collect {
		runtime.GC()
	}
}

func likelyCause(stats Stats, openBodies int, stalled time.Duration) string {
	switch {
	case stalled < stallAfter:
		return "requests come faster than the connections serve them; raise MaxConnections"
	case openBodies > 0:
		return "response bodies are still open; close each one, or raise MaxConnections for long streams"
	case stats.Dialing > 0:
		return "connecting to the origin is slow"
	}
	return "the origin is slow to answer; set a timeout, or raise MaxConnections"
}
