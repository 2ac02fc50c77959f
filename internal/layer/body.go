package layer

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// WrapBody replaces resp.Body with wrapper. The body of a 101 stays writable.
func WrapBody(resp *http.Response, wrapper io.ReadCloser) {
	if conn, ok := resp.Body.(io.Writer); ok {
		wrapper = duplex{wrapper, conn}
	}
	resp.Body = wrapper
}

type duplex struct {
	io.ReadCloser
	io.Writer
}

func (d duplex) CloseWrite() error {
	if half, ok := d.Writer.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}

// ReadPrefix returns what r yields within the limits. It leaves r to be closed.
func ReadPrefix(ctx context.Context, r io.Reader, most int64, limit time.Duration) []byte {
	var data []byte
	done := make(chan struct{})
	go func() {
		defer close(done)
		data, _ = io.ReadAll(io.LimitReader(r, most))
	}()
	if !Wait(ctx, done, limit) {
		return nil
	}
	return data
}

// Wait reports whether done was closed before ctx ended or limit passed. With a nil done, it sleeps.
func Wait(ctx context.Context, done <-chan struct{}, limit time.Duration) bool {
	select {
	case <-done:
		return true
	default:
	}
	if limit <= 0 {
		return false
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
	case <-time.After(limit):
	}
	return false
}
