// Package http1 is the HTTP/1.1 engine. A request is written, and its response
// read, on the caller's goroutine; only a streamed upload gets one of its own.
package http1

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/conn"
)

// answerTimeout is how long an answer may take after a write has failed. The
// server may have sent one, and closed, without reading the whole request.
const answerTimeout = 50 * time.Millisecond

// Conn serves one request at a time. It implements [conn.Conn].
type Conn struct {
	sock  *conn.Socket
	base  *http.Transport
	owner conn.Owner

	// c.Close and c.writeOutput, bound once, since a closure for each request would be an allocation.
	close func()
	write func() error
	out   output

	closed    atomic.Bool
	upgraded  atomic.Bool
	streaming atomic.Bool
	aborted   atomic.Pointer[abortCause]

	mu        sync.Mutex
	wantsHead bool
	headTimer *time.Timer
}

// abortCause is why we closed the socket under an exchange.
type abortCause struct {
	reason conn.Reason
	err    error
}

// Open takes over sock.
func Open(sock *conn.Socket, base *http.Transport, owner conn.Owner) conn.Conn {
	c := &Conn{sock: sock, base: base, owner: owner}
	c.close, c.write = c.Close, c.writeOutput
	sock.WatchIdle()
	return c
}

// Status implements [conn.Conn].
func (c *Conn) Status() conn.Status {
	status := conn.Status{Limit: 1, Closed: c.closed.Load()}
	if c.streaming.Load() {
		status.OpenBodies = 1
	}
	return status
}

// Close implements [conn.Conn]. It spares a socket that a caller has taken over.
func (c *Conn) Close() {
	if !c.upgraded.Load() {
		_ = c.sock.Close()
	}
	c.closed.Store(true)
}

// abort closes the socket, and has the reader that this wakes report err.
func (c *Conn) abort(reason conn.Reason, err error) {
	c.aborted.CompareAndSwap(nil, &abortCause{reason, err})
	c.Close()
}

// requestWritten limits the wait for the head, now that the request is out or writeErr has stopped it.
func (c *Conn) requestWritten(writeErr error) {
	limit, reason, err := answerTimeout, conn.Died, writeErr
	if writeErr == nil {
		limit, reason, err = c.base.ResponseHeaderTimeout, conn.Canceled, conn.ErrHeadTimeout
	}
	if limit <= 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wantsHead {
		c.headTimer = time.AfterFunc(limit, func() { c.abort(reason, err) })
	}
}

// wantHead begins or ends the wait for a head. It reports whether the limit on that wait has struck.
func (c *Conn) wantHead(want bool) (tooLate bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tooLate = c.headTimer != nil && !c.headTimer.Stop()
	c.wantsHead, c.headTimer = want, nil
	return tooLate
}
