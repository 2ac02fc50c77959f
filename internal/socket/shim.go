package socket

import (
	"net"
	"os"
	"runtime"
	"time"

	"github.com/steady/steady/internal/buffer"
)

const parkedReadSize = 4 << 10

// shim lies on the dialer's connection. While polling, it answers a Read that
// would wait with os.ErrDeadlineExceeded, the one error that tls.Conn survives.
type shim struct {
	net.Conn
	polling    bool
	foundEmpty bool        // a batch has just checked the descriptor, so polling need not
	fd         *descriptor // nil where there is none
	parked     *parkedRead // stands in for the descriptor
	brimful    bool        // the last read filled its buffer, so more may have arrived with it
}

// parkedRead is a Read that waits on a goroutine of its own, so that its
// outcome can be looked at without waiting.
type parkedRead struct {
	started, done chan struct{}
	buf           *buffer.Buffer
	data          []byte
	err           error
	brimful       bool
}

func (s *shim) Read(p []byte) (int, error) {
	switch {
	case len(p) == 0:
		return 0, nil
	case s.polling && s.foundEmpty:
		return 0, os.ErrDeadlineExceeded
	case s.fd != nil:
		return s.fd.read(p, !s.polling)
	case s.polling:
		if s.park(); !s.parked.finished(s.brimful) {
			s.brimful = false
			return 0, os.ErrDeadlineExceeded
		}
	}
	read := s.parked
	if read == nil {
		n, err := s.Conn.Read(p)
		s.brimful = n == len(p)
		return n, err
	}
	<-read.done
	s.brimful = read.brimful
	n := copy(p, read.data)
	if read.data = read.data[n:]; len(read.data) > 0 {
		return n, nil
	}
	read.buf.Free()
	s.parked = nil
	return n, read.err
}

func (s *shim) Write(p []byte) (int, error) {
	if s.fd != nil {
		return s.fd.write(p)
	}
	return s.Conn.Write(p)
}

func (s *shim) park() {
	if s.parked != nil {
		return
	}
	read := &parkedRead{started: make(chan struct{}), done: make(chan struct{}), buf: buffer.Get(parkedReadSize)}
	s.parked = read
	go func() {
		defer close(read.done)
		close(read.started)
		n, err := s.Conn.Read(read.buf.B)
		read.data, read.err, read.brimful = read.buf.B[:n], err, n == len(read.buf.B)
	}()
}

// finished gives the goroutine its turn first, so that it reports bytes that
// had arrived before it was parked. Where such bytes are likely, it waits a little.
func (r *parkedRead) finished(likely bool) bool {
	const turns, patience = 4, 10 * time.Millisecond
	if <-r.started; likely {
		select {
		case <-r.done:
		case <-time.After(patience):
		}
	}
	for range turns {
		select {
		case <-r.done:
			return true
		default:
			runtime.Gosched()
		}
	}
	return false
}
