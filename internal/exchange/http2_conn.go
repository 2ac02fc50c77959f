package exchange

import (
	"net"
	"sync"

	"github.com/steady/steady/internal/socket"
)

const frameHeaderSize = 9 // RFC 9113, section 4.1

// watchedConn is the connection as net/http's HTTP/2 sees it. It notices two
// things that http.ClientConn does not report: that the server's SETTINGS have
// been taken in, and that the socket is really closed.
type watchedConn struct {
	net.Conn
	sock *socket.Conn
	slot Slot
	out  outbox

	settled, closed   chan struct{}
	settling, closing sync.Once

	// Of the first frame, which is the SETTINGS. Only the reader uses these.
	received, size int
	passed         bool
}

func watchConn(sock *socket.Conn, slot Slot) *watchedConn {
	return &watchedConn{Conn: sock, sock: sock, slot: slot, settled: make(chan struct{}), closed: make(chan struct{})}
}

// Read relies on net/http handling each frame before it asks for more bytes.
func (c *watchedConn) Read(p []byte) (int, error) {
	if !c.passed && c.received >= frameHeaderSize+c.size {
		c.passed = true
		c.settle()
	}
	n, err := c.sock.Read(p)
	if !c.passed {
		const sizeBytes = 3
		for i := 0; i < n && c.received+i < sizeBytes; i++ {
			c.size = c.size<<8 | int(p[i])
		}
		c.received += n
	}
	return n, err
}

func (c *watchedConn) Close() (err error) {
	c.closing.Do(func() {
		c.awaitOutbox()
		err = c.sock.Close()
		close(c.closed)
		c.settle()
	})
	return err
}

func (c *watchedConn) settle() {
	c.settling.Do(func() { close(c.settled) })
	go c.slot.Changed()
}
