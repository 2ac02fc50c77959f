package retry

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
)

// A body in memory up to this size is copied, so that it can still leave in one write with its head.
const maxCopiedBody = 64 << 10

var errBodyRevoked = fault.Transient(errors.New("retry: the request's body has gone to another attempt"))

// bodyGuard stands between the caller's body and an attempt that may have another beside it.
// Such an attempt must not rewind what the other is reading, nor read a buffer that the caller has back.
type bodyGuard struct {
	mu       sync.Mutex
	revoked  bool
	reopened bool // a resend or a redirect below has called the caller's GetBody
}

// protect changes the Body and GetBody of req, the attempt's own copy.
func (g *bodyGuard) protect(req *http.Request) {
	source, getBody := body.NewReplay(req), req.GetBody
	length, inMemory := source.InMemory()
	switch {
	case !inMemory:
		req.GetBody = func() (io.ReadCloser, error) {
			g.mu.Lock()
			defer g.mu.Unlock()
			if g.revoked {
				return nil, errBodyRevoked
			}
			g.reopened = true
			return getBody()
		}
		return
	case length <= maxCopiedBody:
		data := source.AppendTo(nil)
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	default:
		req.GetBody = func() (io.ReadCloser, error) { return guardedBody{source.Take(), g}, nil }
	}
	req.Body, _ = req.GetBody()
}

// revoke fails the attempt's later calls of the caller's GetBody, and its reads of the caller's memory.
func (g *bodyGuard) revoke() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.revoked = true
}

// guardedBody is a body in memory, so a Read never holds the guard for long.
type guardedBody struct {
	io.ReadCloser
	guard *bodyGuard
}

func (b guardedBody) Read(p []byte) (int, error) {
	b.guard.mu.Lock()
	defer b.guard.mu.Unlock()
	if b.guard.revoked {
		return 0, errBodyRevoked
	}
	return b.ReadCloser.Read(p)
}
