//go:build unix && !aix

package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// quickLimit is the most that is written without telling the scheduler of the system call.
const quickLimit = 32 << 10

// descriptor reaches the socket under a connection.
type descriptor struct {
	conn          net.Conn
	raw           syscall.RawConn
	bare          bool // no wrapper needs to see the bytes, and the socket does not block
	reads, writes transfer
	kernel        kernel
}

// transfer is the arguments and results of one system call. Its callbacks are
// bound once, since a closure for each call would be an allocation.
type transfer struct {
	p     []byte
	n     int
	err   error
	once  func(fd uintptr)
	until func(fd uintptr) (done bool)
}

func (t *transfer) bind(call func(fd uintptr, p []byte) (int, error)) {
	t.until = func(fd uintptr) bool {
		for t.err = syscall.EINTR; t.err == syscall.EINTR; { //nolint:errorlint // A bare errno.
			t.n, t.err = call(fd, t.p)
		}
		return !t.wouldBlock()
	}
	t.once = func(fd uintptr) { t.until(fd) }
}

func (t *transfer) wouldBlock() bool { return t.err == syscall.EAGAIN } //nolint:errorlint // A bare errno.

func descriptorOf(conn net.Conn) *descriptor {
	withFD, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := withFD.SyscallConn()
	if err != nil || raw == nil {
		return nil
	}
	d := &descriptor{conn: conn, raw: raw}
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		_ = raw.Control(func(fd uintptr) { // A dialer that used File().Fd() has made the socket block.
			flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
			d.bare = err == nil && flags&unix.O_NONBLOCK != 0
		})
	}
	if d.bare {
		d.reads.bind(d.kernel.receive)
		d.writes.bind(d.kernel.send)
	} else {
		d.reads.bind(peek)
	}
	return d
}

func peek(fd uintptr, p []byte) (int, error) {
	n, _, err := syscall.Recvfrom(int(fd), p[:1], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	return n, err
}

// read fills p, which is not empty. Under a wrapper it only peeks, and leaves the reading to that.
func (d *descriptor) read(p []byte, wait bool) (int, error) {
	if wait && !d.bare {
		return d.conn.Read(p)
	}
	var err error
	if d.reads.p = p; wait {
		err = d.raw.Read(d.reads.until)
	} else {
		err = d.raw.Control(d.reads.once)
	}
	switch d.reads.p = nil; {
	case err != nil:
		return 0, d.opError("read", cmp.Or(errors.Unwrap(err), err))
	case d.reads.wouldBlock():
		return 0, os.ErrDeadlineExceeded
	case d.reads.err != nil:
		return 0, d.opError("read", os.NewSyscallError("read", d.reads.err))
	case !d.bare:
		return d.conn.Read(p)
	case d.reads.n == 0:
		return 0, io.EOF
	}
	return d.reads.n, nil
}

// write leaves whatever the socket does not take at once to the connection.
func (d *descriptor) write(p []byte) (int, error) {
	if !d.bare || len(p) == 0 || len(p) > quickLimit {
		return d.conn.Write(p)
	}
	d.writes.p = p
	err := d.raw.Write(d.writes.until)
	switch d.writes.p = nil; {
	case err != nil:
		return 0, d.opError("write", cmp.Or(errors.Unwrap(err), err))
	case d.writes.err != nil:
		return 0, d.opError("write", os.NewSyscallError("write", d.writes.err))
	}
	return d.writeRest(p, d.writes.n)
}

// empty reports whether fd, which the caller holds, is open with nothing to read.
func (d *descriptor) empty(fd uintptr, scratch []byte) bool {
	_, err := d.kernel.receive(fd, scratch)
	return err == syscall.EAGAIN //nolint:errorlint // A bare errno.
}

// writeHeld is write for a caller that holds fd. Whatever goes wrong is met again by the connection.
func (d *descriptor) writeHeld(fd uintptr, p []byte) (int, error) {
	sent, _ := d.kernel.send(fd, p[:min(len(p), quickLimit)])
	return d.writeRest(p, max(sent, 0))
}

func (d *descriptor) writeRest(p []byte, sent int) (int, error) {
	if sent == len(p) {
		return sent, nil
	}
	n, err := d.conn.Write(p[sent:])
	return sent + n, err
}

// opError gives the error that the connection's own Read or Write would.
func (d *descriptor) opError(op string, cause error) error {
	local := d.conn.LocalAddr()
	return &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: d.conn.RemoteAddr(), Err: cause}
}
