package pool

import (
	"time"

	"github.com/steady/steady/internal/conn"
)

// Stats is a snapshot of a pool, or of one origin in it.
type Stats struct {
	Open    int // connections, the idle ones included
	Idle    int
	Dialing int // these count against the limit too
	Waiting int // requests that stand at the limit

	Dials    int64         // begun, whatever came of them
	Reuses   int64         // times that a request got a connection which had served another
	Waits    int64         // requests that had to stand at the limit
	WaitTime time.Duration // their total time there, counted as each wait ends
	SetAside int64         // times that an address was set aside for a failure
	Closed   Closed
}

// Closed counts the connections that have left the pool, by the reason.
type Closed struct {
	OneShot   int64 // the request or the response ruled out reuse
	Stale     int64 // the server closed it, or sent bytes unasked or asked to end it; or one like it was found dead
	Failed    int64 // an error in the middle of an exchange
	Canceled  int64 // its request ended first
	Abandoned int64 // a body was closed early, or an upload was left unfinished
	Leaked    int64 // a body became garbage while open
	Upgraded  int64 // handed to the caller with a 101
	Expired   int64 // by IdleTimeout, Lifetime or the server's Keep-Alive timeout
	Evicted   int64 // by MaxIdle, to make room for another route or address, or as a needless HTTP/2 connection
	Dismissed int64 // by CloseIdleConnections
}

// Stats returns the totals over all origins, past ones included. Its cost does
// not depend on the pool's size.
func (t *Transport) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// OriginStats returns the figures for each origin, as "scheme://host:port". An
// origin is forgotten, with its counts, once it has no connection, dial or waiter.
func (t *Transport) OriginStats() map[string]Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make(map[string]Stats, len(t.origins))
	for name, p := range t.origins {
		all[name.String()] = p.stats
	}
	return all
}

// count applies change to the figures of p and of the pool.
func (t *Transport) count(p *originPool, change func(*Stats)) {
	change(&p.stats)
	change(&t.total)
}

func (c *Closed) add(reason conn.Reason) {
	*[...]*int64{
		conn.Finished: &c.Stale, conn.Unused: &c.Stale, conn.Died: &c.Failed,
		conn.OneShot: &c.OneShot, conn.Stale: &c.Stale, conn.Failed: &c.Failed,
		conn.Canceled: &c.Canceled, conn.Abandoned: &c.Abandoned, conn.Leaked: &c.Leaked,
		conn.Upgraded: &c.Upgraded, conn.Expired: &c.Expired, conn.Evicted: &c.Evicted,
		conn.Dismissed: &c.Dismissed,
	}[reason]++
}
