//go:build !race && !msan && !asan

package socket

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls cannot block, so the scheduler need not hear of them. Telling it
// wakes its monitor thread, which costs a lone caller a third of its time.

func receive(fd uintptr, p []byte) (int, error) {
	return quickCall(unix.SYS_RECVFROM, fd, p, unix.MSG_DONTWAIT)
}

func send(fd uintptr, p []byte) (int, error) {
	return quickCall(unix.SYS_SENDTO, fd, p, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func pollNow(entries []unix.PollFd) error {
	var noWait unix.Timespec
	_, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&entries[0])), uintptr(len(entries)), uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func quickCall(trap, fd uintptr, p []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
