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
