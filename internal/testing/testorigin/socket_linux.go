package testorigin

import (
	"cmp"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// fillBacklog shortens listener's queue to one connection and takes that place.
// Linux drops the SYNs that arrive at a full queue.
func fillBacklog(listener *net.TCPListener) (io.Closer, error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	var listenErr error
	err = raw.Control(func(fd uintptr) { listenErr = unix.Listen(int(fd), 0) })
	if err = cmp.Or(err, listenErr); err != nil {
		return nil, err
	}
	return net.Dial("tcp", listener.Addr().String())
}

// HasInput reports whether conn is closed, or a Read on it would not wait. It reads nothing.
func HasInput(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return true
	}
	var ready int
	err = raw.Control(func(fd uintptr) { ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) })
	return err != nil || ready > 0
}
