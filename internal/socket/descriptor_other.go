//go:build !unix || aix

package socket

import (
	"errors"
	"net"
	"syscall"
)

// descriptor is never made here: these systems park a reader instead.
type descriptor struct {
	raw  syscall.RawConn
	bare bool
}

func descriptorOf(net.Conn) *descriptor { return nil }

func (*descriptor) read([]byte, bool) (int, error) { return 0, errors.ErrUnsupported }

func (*descriptor) write([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (*descriptor) empty(uintptr, []byte) bool { return false }

func (*descriptor) writeHeld(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }

type socketSet struct{ len int }

func (*socketSet) add(uintptr) int { return 0 }

func (*socketSet) check() {}

func (*socketSet) empty(int) bool { return false }
