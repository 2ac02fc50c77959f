//go:build unix && !aix && (!linux || race || msan || asan)

package socket

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func pollNow(entries []unix.PollFd) error {
	_, err := unix.Poll(entries, 0)
	return err
}

// Only these two tell the race detector that a write comes before the peer's read.

func receive(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func send(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
