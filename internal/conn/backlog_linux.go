package conn

import (
	"net"

	"golang.org/x/sys/unix"
)

// Backlog returns how many written bytes the peer has yet to take, if the system can tell.
func (s *Socket) Backlog() (bytes int, known bool) {
	if _, bare := s.bottom.Conn.(*net.TCPConn); bare && s.HasDescriptor() {
		_ = s.bottom.fd.raw.Control(func(fd uintptr) {
			queued, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			bytes, known = queued, err == nil
		})
	}
	return bytes, known
}
