//go:build unix && !aix

package socket

import (
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// descriptor reads from a socket without waiting.
type descriptor struct {
	raw  syscall.RawConn
	bare bool // no wrapper needs to see the bytes

	recv func(fd uintptr) // d.receive, bound once
	p    []byte
	n    int
	err  error
}

func descriptorOf(conn net.Conn) *descriptor {
	withFD, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := withFD.SyscallConn()
	if err != nil || raw == nil {
		return nil
	}
	d := &descriptor{raw: raw}
	d.recv = d.receive
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		_ = raw.Control(func(fd uintptr) { // A dialer that used File().Fd() has made the socket block.
			flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
			d.bare = err == nil && flags&unix.O_NONBLOCK != 0
		})
	}
	return d
}

// poll only peeks under a wrapper, and leaves the reading to conn.
func (d *descriptor) poll(conn net.Conn, p []byte) (int, error) {
	if d.p = p; !d.bare {
		d.p = p[:min(len(p), 1)]
	}
	err := d.raw.Control(d.recv)
	d.p = nil
	switch {
	case err != nil:
		return 0, err
	case d.err == syscall.EAGAIN: //nolint:errorlint // A bare errno.
		return 0, os.ErrDeadlineExceeded
	case d.err != nil:
		return 0, &net.OpError{Op: "read", Net: conn.LocalAddr().Network(), Source: conn.LocalAddr(),
			Addr: conn.RemoteAddr(), Err: os.NewSyscallError("read", d.err)}
	case !d.bare:
		return conn.Read(p)
	case d.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return d.n, nil
}

func (d *descriptor) receive(fd uintptr) {
	for d.err = syscall.EINTR; d.err == syscall.EINTR; { //nolint:errorlint // A bare errno.
		if d.bare {
			// Unlike Recvfrom, Read tells the race detector that the peer's write came first.
			d.n, d.err = syscall.Read(int(fd), d.p)
		} else {
			d.n, _, d.err = syscall.Recvfrom(int(fd), d.p, syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		}
	}
}
