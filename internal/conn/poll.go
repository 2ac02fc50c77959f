package conn

import (
	"net"
	"os"

	"github.com/steady/steady/internal/buffer"
)

const backgroundReadSize = 4 << 10

// pollable lies on the dialer's connection. While polling, it answers a Read that
// would wait with os.ErrDeadlineExceeded, the one error that tls.Conn survives.
type pollable struct {
	net.Conn
	polling    bool
	skipSocket bool            // polling looks only at what TLS has buffered
	fd         *descriptor     // nil where there is none
	background *backgroundRead // stands in for the descriptor
	filled     bool            // the last read filled its buffer, so more may have arrived with it
}

// backgroundRead is a Read that waits on a goroutine of its own, so that its
// outcome can be looked at without waiting.
type backgroundRead struct {
	started, done chan struct{}
	buf           *buffer.Buffer
	data          []byte
	err           error
	filled        bool
}

func (c *pollable) Read(p []byte) (int, error) {
	switch {
	case len(p) == 0:
		return 0, nil
	case c.skipSocket:
		return 0, os.ErrDeadlineExceeded
	case c.fd != nil && c.polling:
		return c.fd.poll(p)
	case c.polling && !c.readInBackground().finished():
		return 0, os.ErrDeadlineExceeded
	}
	read := c.background
	if read == nil {
		n, err := c.Conn.Read(p)
		c.filled = n == len(p)
		return n, err
	}
	<-read.done
	c.filled = read.filled
	n := copy(p, read.data)
	read.data = read.data[n:]
	if len(read.data) > 0 {
		return n, nil
	}
	read.buf.Free()
	c.background = nil
	return n, read.err
}

func (c *pollable) readInBackground() *backgroundRead {
	if c.background != nil {
		return c.background
	}
	read := &backgroundRead{started: make(chan struct{}), done: make(chan struct{}), buf: buffer.Get(backgroundReadSize)}
	c.background = read
	go func() {
		defer close(read.done)
		close(read.started)
		n, err := c.Conn.Read(read.buf.B)
		read.data, read.err, read.filled = read.buf.B[:n], err, n == len(read.buf.B)
	}()
	return read
}

// finished lets the goroutine begin first, so that it can report bytes that are there already.
func (r *backgroundRead) finished() bool {
	<-r.started
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// HasDescriptor reports whether [Socket.Poll] asks the system, and so misses nothing that has arrived.
func (s *Socket) HasDescriptor() bool { return s.bottom.fd != nil }

// WatchIdle prepares a connection that is about to stand idle for [Socket.Quiet]. If bytes
// may have arrived that Quiet cannot see yet, it returns a channel that closes when it can.
func (s *Socket) WatchIdle() (arrival <-chan struct{}) {
	if s.HasDescriptor() {
		return nil
	}
	read := s.bottom.readInBackground()
	if s.bottom.filled {
		return read.done
	}
	return nil
}
