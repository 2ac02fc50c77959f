package redirect

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/layer"
)

// So much of a refused redirect's body is kept, if it comes this soon.
const (
	keptBytes = 64 << 10
	keptWait  = time.Second
)

var errBodyNotKept = errors.New("redirect: the rest of a refused redirect's body was not kept")

// keptBody remembers a redirect's body. A bare http.Client closes that body
// before it tries the hop, and the caller should still get it if the hop is refused.
type keptBody struct {
	req    *http.Request
	inner  io.ReadCloser
	wanted atomic.Bool // the hop will be refused, so Close reads the rest first

	reading sync.Mutex // held while inner is read
	mu      sync.Mutex // guards the rest
	data    []byte
	end     error // what follows data, once that is known
}

func (b *keptBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	n, err := b.inner.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.end == nil {
		kept := min(n, keptBytes-len(b.data))
		b.data, b.end = append(b.data, p[:kept]...), err
		if kept < n {
			b.end = errBodyNotKept
		}
	}
	return n, err
}

func (b *keptBody) Close() error {
	wanted := b.wanted.Swap(false)
	if wanted && b.reading.TryLock() {
		b.reading.Unlock()
		if _, end := b.kept(); end == nil {
			layer.ReadPrefix(b.req.Context(), b, keptBytes+1, keptWait)
		}
	}
	return b.inner.Close()
}

func (b *keptBody) kept() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data, b.end
}

// again returns the body from its start. b may be nil.
func (b *keptBody) again() io.ReadCloser {
	var data []byte
	var end error
	if b != nil {
		data, end = b.kept()
	}
	return io.NopCloser(io.MultiReader(bytes.NewReader(data), failing{cmp.Or(end, errBodyNotKept)}))
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }
