//go:build unix && !aix && (!linux || race || msan || asan)

package socket

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// kernel makes one socket's system calls. Only Read and Write tell the race
// detector that a write comes before the peer's read.
type kernel struct{}

func (*kernel) receive(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func (*kernel) send(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }

func pollNow(entries []unix.PollFd) error {
	_, err := unix.Poll(entries, 0)
	return err
}
