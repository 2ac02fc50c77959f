//go:build !linux

package testorigin

import (
	"errors"
	"io"
	"net"
)

func fillBacklog(*net.TCPListener) (io.Closer, error) { return nil, errors.ErrUnsupported }

// HasInput can tell only on Linux. Elsewhere it trusts loopback to deliver at once.
func HasInput(*net.TCPConn) bool { return true }
