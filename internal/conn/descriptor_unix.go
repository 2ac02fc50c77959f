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
	return d
}

// poll only peeks, and leaves the reading to the connection, which may be a wrapper that must see the bytes.
func (d *descriptor) poll(p []byte) (int, error) {
	if d.raw.Control(d.peek) == nil && d.empty {
		return 0, os.ErrDeadlineExceeded
	}
	return d.conn.Read(p)
}
