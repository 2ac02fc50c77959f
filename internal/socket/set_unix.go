//go:build unix && !aix

package socket

import "golang.org/x/sys/unix"

// socketSet checks several sockets with one system call, and takes nothing from them.
type socketSet struct {
	entries [largestBatch]unix.PollFd
	len     int
	checked bool
}

func (s *socketSet) add(fd uintptr) (place int) {
	s.entries[s.len] = unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	s.len++
	return s.len - 1
}

func (s *socketSet) check() { s.checked = pollNow(s.entries[:s.len]) == nil }

// empty reports whether the check found neither bytes, nor a close, nor an error.
func (s *socketSet) empty(place int) bool { return s.checked && s.entries[place].Revents == 0 }
