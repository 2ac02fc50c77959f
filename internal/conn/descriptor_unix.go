//go:build unix && !aix

package conn

import (
	"net"
	"os"
	"syscall"
)

// descriptor reaches the socket under a connection.
type descriptor struct {
	conn net.Conn
	raw  syscall.RawConn

	peek    func(fd uintptr) // bound once, since a closure for each call would be an allocation
	scratch [1]byte
	empty   bool

	bare  bool // no wrapper stands between the socket and its reader
	write func() error
	wrote bool
	step  func(fd uintptr) (done bool) // bound once
}

func descriptorOf(c net.Conn) *descriptor {
	withFD, ok := c.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := withFD.SyscallConn()
	if err != nil || raw == nil {
		return nil
	}
	d := &descriptor{conn: c, raw: raw}
	d.peek = func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), d.scratch[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		d.empty = err == syscall.EAGAIN
	}
	d.step = d.writeOnce
	switch c.(type) {
	case *net.TCPConn, *net.UnixConn:
		d.bare = true
	}
	return d
}

// writeAndWait calls write if the socket is empty and, unless that fails, waits until it is no longer.
func (d *descriptor) writeAndWait(write func() error) (wrote bool) {
	if d == nil || !d.bare {
		return false
	}
	d.write, d.wrote = write, false
	_ = d.raw.Read(d.step) // If the wait fails, the next Read says why.
	return d.wrote
}

// writeOnce runs again when the socket has become readable. The check and the write
// must happen in here, or the poller could miss what arrives between them and the wait.
func (d *descriptor) writeOnce(fd uintptr) (done bool) {
	if d.wrote {
		return true
	}
	d.peek(fd)
	d.wrote = d.empty
	return !d.empty || d.write() != nil
}

// poll only peeks, and leaves the reading to the connection, which may be a wrapper that must see the bytes.
func (d *descriptor) poll(p []byte) (int, error) {
	if d.raw.Control(d.peek) == nil && d.empty {
		return 0, os.ErrDeadlineExceeded
	}
	return d.conn.Read(p)
}
