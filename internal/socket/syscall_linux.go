//go:build !race && !msan && !asan

package socket

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket that makes busyCalls within busyWithin bypasses the scheduler for bypassFor.
const (
	busyCalls  = 8
	busyWithin = 2 * time.Millisecond
	bypassFor  = 10 * time.Millisecond
)

// kernel makes one socket's system calls, none of which can block.
//
// Telling the scheduler of a call wakes its monitor thread, which costs a lone
// caller a third of its time. But the monitor is what preempts goroutines, and
// in a process that was idle it sleeps until such a call or the next timer. So
// the scheduler is bypassed only while a timer is about to fire.
type kernel struct {
	bypass atomic.Bool
	calls  atomic.Uint32
	since  atomic.Int64 // Unix nanoseconds at which the count began
}

func (k *kernel) receive(fd uintptr, p []byte) (int, error) {
	return k.call(unix.SYS_RECVFROM, fd, p, unix.MSG_DONTWAIT)
}

func (k *kernel) send(fd uintptr, p []byte) (int, error) {
	return k.call(unix.SYS_SENDTO, fd, p, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (k *kernel) call(trap, fd uintptr, p []byte, flags uintptr) (int, error) {
	var n uintptr
	var errno syscall.Errno
	if k.bypass.Load() {
		n, _, errno = syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	} else {
		k.count() // It comes first, so that the monitor is woken to see the timer.
		n, _, errno = syscall.Syscall6(trap, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func (k *kernel) count() {
	if k.calls.Add(1)%busyCalls != 0 {
		return
	}
	if now := time.Now().UnixNano(); now-k.since.Swap(now) < int64(busyWithin) {
		k.bypass.Store(true)
		time.AfterFunc(bypassFor, func() {
			k.since.Store(time.Now().UnixNano())
			k.bypass.Store(false)
		})
	}
}

// pollNow can always bypass the scheduler: it is never the first call after a wait.
func pollNow(entries []unix.PollFd) error {
	var noWait unix.Timespec
	_, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&entries[0])), uintptr(len(entries)), uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
