package socket

import (
	"net"
	"runtime"
	"time"
)

// A yield that takes longer than slowYield means that the process has other work
// to do, and the next skippedYields requests do not queue behind it.
const (
	slowYield     = 2 * time.Millisecond
	skippedYields = 256
)

var clockStart = time.Now() // Measuring from here reads only the monotonic clock.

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
	if c.skipYields > 0 {
		c.skipYields--
		return
	}
	before := time.Since(clockStart)
	if runtime.Gosched(); time.Since(clockStart)-before > slowYield {
		c.skipYields = skippedYields
	}
}
