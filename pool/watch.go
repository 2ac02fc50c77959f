package pool

import (
	"log/slog"
	"time"
)

const (
	// A queue earns a warning when its requests have spent longer in it, together, than requests
	// spent being served meanwhile, and at least leastQueueing; or when one has stood for longWait.
	leastQueueing = time.Second
	longWait      = 3 * time.Second
	// The queue is looked at every watchInterval, and the sums start afresh every watchWindow.
	watchInterval = time.Second
	watchWindow   = 10 * time.Second
)

// queueWatch weighs an origin's queueing against its serving, for as long as anyone is queued.
// Its account and stop accept nil.
type queueWatch struct {
	timer          *time.Timer // nil while it is not running
	began, upTo    time.Time
	queued, served time.Duration // summed over all requests, from began upTo
	lastMove       time.Time     // when a request last left the queue
	lastWarning    time.Time
}

// account brings the sums up to now. Call it before the number of waiters or users changes.
func (w *queueWatch) account(p *originPool, now time.Time) {
	if w != nil && w.timer != nil && now.After(w.upTo) {
		passed := now.Sub(w.upTo)
		w.queued += time.Duration(p.queue.len) * passed
		w.served += time.Duration(p.users+p.dialing.len) * passed
		w.upTo = now
	}
}

func (w *queueWatch) restart(now time.Time) { w.began, w.upTo, w.queued, w.served = now, now, 0, 0 }

func (w *queueWatch) stop() {
	if w != nil && w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (t *Transport) watchQueue(p *originPool, now time.Time) {
	if p.watch == nil {
		p.watch = new(queueWatch)
	}
	if w := p.watch; w.timer == nil {
		w.restart(now)
		w.lastMove = now
		w.timer = time.AfterFunc(watchInterval, func() { t.inspectQueue(p) })
	}
}

func (t *Transport) inspectQueue(p *originPool) {
	t.mu.Lock()
	defer t.unlock()
	w, now := p.watch, time.Now()
	if p.queue.len == 0 || w.timer == nil {
		w.stop()
		return
	}
	t.warnIfQueueing(p, now)
	if now.Sub(w.began) >= watchWindow {
		w.restart(now)
	}
	w.timer.Reset(watchInterval)
}

// noteDequeued is called as a request is about to leave the queue.
func (t *Transport) noteDequeued(p *originPool, now time.Time) {
	t.warnIfQueueing(p, now)
	p.watch.lastMove = now
}

// warnIfQueueing says nothing more about a queue that has not moved since the last warning.
func (t *Transport) warnIfQueueing(p *originPool, now time.Time) {
	w := p.watch
	w.account(p, now)
	waited := now.Sub(p.queue.front.item.since)
	due := w.queued > max(w.served, leastQueueing) || waited >= longWait
	if !due || w.lastMove.Before(w.lastWarning) || now.Sub(w.lastWarning) < watchInterval {
		return
	}
	w.lastWarning = now
	if t.warnings.Allow(p.origin, now) {
		t.toWarn = append(t.toWarn, queueWarning{
			origin: p.origin.String(), limit: t.MaxConnections, waiting: p.queue.len, waited: waited,
			holders: p.holders(), stuck: now.Sub(w.lastMove) >= watchInterval,
		})
	}
}

type queueWarning struct {
	origin         string
	limit, waiting int
	waited         time.Duration
	holders        holders
	stuck          bool
}

func (w queueWarning) log(logger *slog.Logger) {
	cause := "the origin is slow to answer; set a timeout, or raise MaxConnections"
	switch {
	case !w.stuck:
		cause = "requests come faster than the connections serve them; raise MaxConnections"
	case w.holders.bodies > 0:
		cause = "response bodies are still open; close each one, or raise MaxConnections for long streams"
	case w.holders.dials > 0:
		cause = "connecting to the origin is slow, and dials count against MaxConnections"
	}
	logger.Warn("pool: requests are waiting long for a connection", "origin", w.origin, "limit", w.limit,
		"waiting", w.waiting, "waited", w.waited.Round(time.Millisecond), "cause", cause)
}
