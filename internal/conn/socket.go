package conn

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// alertTimeout bounds the wait for TLS's closing alert to be written.
const alertTimeout = 250 * time.Millisecond

// A Socket is a dialed connection, with or without TLS, that can also be read without
// waiting. It allows one reader and one writer at a time, and Close at any time.
type Socket struct {
	net.Conn                      // the top layer
	TLS      *tls.ConnectionState // of the top layer, once its handshake is done

	bottom  pollable
	records []*recordTracker // one under each TLS layer of ours
	scratch [1]byte
	closing sync.Once
}

// NewSocket takes over a connection from a dialer.
func NewSocket(dialed net.Conn) *Socket {
	s := &Socket{bottom: pollable{Conn: dialed, fd: descriptorOf(dialed)}}
	s.Conn = &s.bottom
	return s
}

// AddTLS puts a TLS client on top. The caller shakes hands, and sets s.TLS.
func (s *Socket) AddTLS(config *tls.Config) *tls.Conn {
	records := &recordTracker{Conn: s.Conn}
	s.records = append(s.records, records)
	client := tls.Client(records, config)
	s.Conn = client
	return client
}

// Public returns the connection as its dialer or crypto/tls made it: the one to show
// to hooks, and the one that can send a file without a copy. Do not read from it.
func (s *Socket) Public() net.Conn {
	if len(s.records) == 0 {
		return s.bottom.Conn
	}
	return s.Conn
}

// Poll reads what has arrived. It returns 0 and nil rather than wait.
func (s *Socket) Poll(p []byte) (int, error) {
	s.bottom.polling = true
	n, err := s.Read(p)
	s.bottom.polling = false
	if err == os.ErrDeadlineExceeded { //nolint:errorlint // Ours is bare; a real deadline's is wrapped.
		err = nil
	}
	return n, err
}

// Quiet reports whether the connection is open with nothing to read. It reads
// through TLS, so session tickets do not count, while half a record does.
func (s *Socket) Quiet() bool {
	if n, err := s.Poll(s.scratch[:]); n > 0 || err != nil {
		return false
	}
	for _, layer := range s.records {
		if layer.midRecord() {
			return false
		}
	}
	return true
}

// WriteIfQuiet calls write if the connection is [Socket.Quiet], and reports whether it did. It may then
// wait for the answer to begin: the check has found the socket empty, which saves a Read that would again.
func (s *Socket) WriteIfQuiet(write func() error) (quiet bool) {
	if len(s.records) > 0 {
		s.bottom.skipSocket = true
		quiet = s.Quiet()
		s.bottom.skipSocket = false
		if !quiet {
			return false
		}
	}
	if s.bottom.fd.writeAndWait(write) {
		return true
	}
	quiet = s.Quiet()
	if quiet {
		_ = write()
	}
	return quiet
}

// MissedCloseNotify reports, after a Read has returned io.EOF, whether our TLS
// connection was cut off without its closing alert.
func (s *Socket) MissedCloseNotify() bool {
	return len(s.records) > 0 && s.records[len(s.records)-1].ended
}

// CloseWrite shuts the sending side, where the connection can.
func (s *Socket) CloseWrite() error {
	if half, ok := s.Public().(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close wakes any Read or Write, and returns once the socket is closed.
func (s *Socket) Close() (err error) {
	s.closing.Do(func() {
		if _, secure := s.Public().(*tls.Conn); secure {
			var under io.Closer = s.bottom.Conn
			if dialed, ok := under.(*tls.Conn); ok {
				under = dialed.NetConn()
			}
			defer time.AfterFunc(alertTimeout, func() { _ = under.Close() }).Stop()
		}
		err = s.Conn.Close()
	})
	return err
}

// recordTracker follows the boundaries of the TLS records read through it (RFC 8446,
// section 5.1). tls.Conn tells neither that it holds part of one, nor how its input ended.
type recordTracker struct {
	net.Conn
	header    [5]byte
	headerLen int
	bodyLeft  int
	ended     bool // TLS reads no further once it has the alert, so it had none
}

func (t *recordTracker) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.ended = n == 0 && err == io.EOF
	for data := p[:max(n, 0)]; len(data) > 0; {
		skipped := min(t.bodyLeft, len(data))
		t.bodyLeft -= skipped
		copied := copy(t.header[t.headerLen:], data[skipped:])
		data = data[skipped+copied:]
		t.headerLen += copied
		if t.headerLen == len(t.header) {
			t.headerLen, t.bodyLeft = 0, int(t.header[3])<<8|int(t.header[4])
		}
	}
	return n, err
}

func (t *recordTracker) midRecord() bool { return t.headerLen > 0 || t.bodyLeft > 0 }
