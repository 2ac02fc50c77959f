package exchange

import (
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/buffer"
)

// outboxSize is what fits in one TLS record.
const outboxSize = 16 << 10

// outbox collects the small frames of concurrent streams, so that they share a
// TLS record and a system call. net/http would flush each on its own, from a new
// goroutine whose stack has to grow to reach the socket.
type outbox struct {
	enabled atomic.Bool
	crowded atomic.Bool // the last request found others on the connection
	writing sync.Mutex  // held from taking the frames until they are written; before mu

	mu      sync.Mutex
	pending *buffer.Buffer // nil while empty
	length  int
	err     error
	flushed chan struct{} // closed when the newest flusher ends
}

// Write is never called twice at once.
func (c *watchedConn) Write(p []byte) (int, error) {
	if c.out.enabled.Load() && c.post(p) {
		return len(p), nil
	}
	c.out.writing.Lock()
	defer c.out.writing.Unlock()
	if err := c.flush(); err != nil {
		return 0, err
	}
	return c.send(p)
}

func (c *watchedConn) post(p []byte) bool {
	out := &c.out
	out.mu.Lock()
	defer out.mu.Unlock()
	if out.err != nil || out.length+len(p) > outboxSize {
		return false
	}
	if out.pending == nil {
		out.pending, out.flushed = buffer.Get(outboxSize), make(chan struct{})
		go c.flushSoon(out.flushed)
	}
	out.length += copy(out.pending.B[out.length:], p)
	return true
}

func (c *watchedConn) flushSoon(done chan<- struct{}) {
	if c.out.writing.Lock(); c.out.crowded.Load() {
		c.sock.Yield()
	}
	err := c.flush()
	c.out.writing.Unlock()
	if close(done); err != nil {
		_ = c.Close() // No writer is there to see it, so the reader must.
	}
}

// awaitOutbox gives frames that were reported as written a moment to leave.
func (c *watchedConn) awaitOutbox() {
	c.out.mu.Lock()
	flushed, err := c.out.flushed, c.out.err
	c.out.mu.Unlock()
	if flushed != nil && err == nil {
		awaitMoment(flushed)
	}
}

// flush needs c.out.writing.
func (c *watchedConn) flush() error {
	out := &c.out
	out.mu.Lock()
	frames, length, err := out.pending, out.length, out.err
	out.pending, out.length = nil, 0
	out.mu.Unlock()
	if frames != nil && err == nil {
		_, err = c.send(frames.B[:length])
	}
	frames.Free()
	return err
}

// send holds an error back for a moment. A GOAWAY may be waiting to be read,
// and only that shows which requests can be sent again.
func (c *watchedConn) send(p []byte) (int, error) {
	n, err := c.sock.Write(p)
	if err != nil {
		c.out.mu.Lock()
		c.out.err = err
		c.out.mu.Unlock()
		awaitMoment(c.closed)
	}
	return n, err
}
