// Package socket adds to a net.Conn, with or without TLS, what a pool needs: a
// read that does not wait, and the check that nothing has arrived unasked.
package socket

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// closeGrace bounds the wait for TLS's closing alert to be written.
const closeGrace = 250 * time.Millisecond

// Conn allows one reader and one writer at a time, and Close at any time.
type Conn struct {
	net.Conn                      // the top layer
	TLS      *tls.ConnectionState // of the top layer, once its handshake is done

	bottom  shim
	records []*recordTracker // one under each TLS layer of ours
	scratch [1]byte
	closing sync.Once
	closed  atomic.Bool // Close has begun
	pace    pacer

	ask     question
	askStep func(fd uintptr) bool // c.step, bound once
}

// New takes over a connection from a dialer.
func New(dialed net.Conn) *Conn {
	c := &Conn{bottom: shim{Conn: dialed, fd: descriptorOf(dialed)}}
	c.Conn, c.askStep = &c.bottom, c.step
	return c
}

// AddTLS puts a TLS client on top. The caller shakes hands, and sets c.TLS.
func (c *Conn) AddTLS(config *tls.Config) *tls.Conn {
	records := &recordTracker{Conn: c.Conn}
	c.records = append(c.records, records)
	client := tls.Client(records, config)
	c.Conn = client
	return client
}

// Public returns the connection as its dialer or crypto/tls made it: the one to
// show to hooks, and the one that can send a file without a copy or be written to
// by several goroutines. Do not read from it.
func (c *Conn) Public() net.Conn {
	if len(c.records) == 0 {
		return c.bottom.Conn
	}
	return c.Conn
}

// Poll reads what has arrived. It returns 0 and nil rather than wait.
func (c *Conn) Poll(p []byte) (int, error) {
	c.bottom.polling = true
	n, err := c.Read(p)
	c.bottom.polling = false
	if err == os.ErrDeadlineExceeded { //nolint:errorlint // The shim's own is bare; a real deadline's is wrapped.
		err = nil
	}
	return n, err
}

// Parks reports whether the connection has no descriptor, so that a goroutine must wait on it instead.
func (c *Conn) Parks() bool { return c.bottom.fd == nil }

// Rest prepares a connection that is about to stand idle for [Conn.Clean].
func (c *Conn) Rest() {
	if c.Parks() {
		c.bottom.park()
	}
}

// Clean reports whether the connection is open with nothing to read. It reads
// through TLS, so session tickets do not count, while half a record does.
func (c *Conn) Clean() bool {
	if n, err := c.Poll(c.scratch[:]); n > 0 || err != nil {
		return false
	}
	for _, layer := range c.records {
		if layer.midRecord() {
			return false
		}
	}
	return true
}

// CloseWrite shuts the sending side, where the connection can.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Public().(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close wakes any Read or Write, and returns once the socket is closed.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() {
		c.closed.Store(true)
		if _, secure := c.Public().(*tls.Conn); secure {
			var under io.Closer = c.bottom.Conn
			if dialed, ok := under.(*tls.Conn); ok {
				under = dialed.NetConn()
			}
			defer time.AfterFunc(closeGrace, func() { _ = under.Close() }).Stop()
		}
		err = c.Conn.Close()
	})
	return err
}
