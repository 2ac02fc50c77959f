//go:build unix && !aix && (!linux || race || msan || asan)

package socket

import "syscall"

// Only these two tell the race detector that a write comes before the peer's read.

func receive(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }

func send(fd uintptr, p []byte) (int, error) { return syscall.Write(int(fd), p) }
