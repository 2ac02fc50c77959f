package socket

import (
	"net"
	"runtime"
	"time"
)

// One yield in timedYield is timed. If it takes longer than slowYield, the
// process has other work to do, and the next skippedYields requests do not queue behind it.
const (
	timedYield    = 8
	slowYield     = 2 * time.Millisecond
	skippedYields = 256
)

// isLocal reports whether the peer of a bare socket is on this machine.
func isLocal(conn net.Conn) bool {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	return !isTCP || remote.IP.IsLoopback()
}

// Gather lets other callers get their requests ready before this one is written.
// A write to a local peer, such as a sidecar, pays for waking that peer, which
// costs as much as the write itself; requests that go out together wake it once.
func (c *Conn) Gather() {
	if c.local {
		c.Yield()
	}
}

// Yield lets the goroutines that are ready run first. Only the writer may call it.
func (c *Conn) Yield() {
	switch c.yields++; {
	case c.yields <= 0:
	case c.yields < timedYield:
		runtime.Gosched()
	default:
		before := time.Now()
		runtime.Gosched()
		if c.yields = 0; time.Since(before) > slowYield {
			c.yields = -skippedYields
		}
	}
}
