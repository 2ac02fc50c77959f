package exchange

import (
	"io"
	"net/http"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/replay"
)

// probePatience is how long net/http waits to learn whether a body is empty.
const probePatience = 200 * time.Millisecond

// usuallyLacksBody names the methods for which servers reject even an empty chunked body.
func usuallyLacksBody(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodOptions, "PROPFIND", "SEARCH":
		return true
	}
	return false
}

// probedBody is a body whose first byte is being read ahead.
type probedBody struct {
	*replay.Loan
	done  chan struct{}
	first []byte
	err   error
}

// unlessEmpty closes body and returns nil if it soon proves empty. Otherwise it
// returns a body with the same bytes.
func unlessEmpty(req *http.Request, body io.ReadCloser) io.ReadCloser {
	b := &probedBody{Loan: replay.Lend(body), done: make(chan struct{})}
	go func() {
		defer close(b.done)
		first := make([]byte, 1)
		n, err := b.Loan.Read(first)
		b.first, b.err = first[:n], err
	}()
	select {
	case <-b.done:
		if len(b.first) == 0 && b.err == io.EOF {
			_ = b.Close()
			return nil
		}
	case <-time.After(probePatience):
	case <-req.Context().Done():
	case <-abort.Channel(req):
	}
	return b
}

func (b *probedBody) Read(p []byte) (int, error) {
	<-b.done
	if len(b.first) > 0 {
		n := copy(p, b.first)
		b.first = b.first[n:]
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.Loan.Read(p)
}
