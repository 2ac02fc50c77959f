package layer

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/whole"
)

// Arrived returns the length of a body that is all in memory, and so needs no watching.
func Arrived(body io.ReadCloser) (length int, ok bool) {
	if inMemory, ok := body.(*whole.Body); ok {
		return inMemory.Len(), true
	}
	return 0, body == http.NoBody
}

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

// Glance returns what body yields within the limits. It leaves body to be closed.
func Glance(req *http.Request, body io.Reader, most int64, patience time.Duration) []byte {
	read := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(io.LimitReader(body, most))
		read <- data
	}()
	select {
	case data := <-read:
		return data
	case <-time.After(patience):
	case <-req.Context().Done():
	case <-abort.Channel(req):
	}
	return nil
}

type bodyLimitKey struct{}

// WithBodyLimit is capped.WithLimit, here so that a download can read it.
func WithBodyLimit(ctx context.Context, limit int64) context.Context {
	return context.WithValue(ctx, bodyLimitKey{}, limit)
}

// BodyLimit returns the limit from [WithBodyLimit], if there is one.
func BodyLimit(ctx context.Context) (limit int64, set bool) {
	limit, set = ctx.Value(bodyLimitKey{}).(int64)
	return limit, set
}
