//go:build !linux

package testorigin

import (
	"errors"
	"io"
	"net"
)

func fillBacklog(*net.TCPListener) (io.Closer, error) { return nil, errors.ErrUnsupported }
