//go:build !unix || aix

package conn

import (
	"errors"
	"net"
)

// descriptor is never made here: these systems read in the background instead.
type descriptor struct{}

func descriptorOf(net.Conn) *descriptor { return nil }

func (*descriptor) poll([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (*descriptor) writeAndWait(func() error) (wrote bool) { return false }
