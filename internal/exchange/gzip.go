package exchange

import (
	"bufio"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"

	whole "github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
)

// inflater is the state of a decompression, which is costly to make.
type inflater struct {
	in  *bufio.Reader
	out gzip.Reader
}

var inflaters = sync.Pool{New: func() any { return &inflater{in: bufio.NewReaderSize(nil, readSize)} }}

// gzipBody decompresses a body that the transport itself asked to have compressed.
type gzipBody struct {
	compressed io.ReadCloser
	closed     atomic.Bool

	reading sync.Mutex
	state   *inflater // from the first Read to the last
	err     error
}

func gunzip(resp *http.Response) {
	delete(resp.Header, "Content-Encoding")
	delete(resp.Header, "Content-Length")
	resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{compressed: resp.Body}, -1, true
}

func (b *gzipBody) Read(p []byte) (n int, err error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.closed.Load() {
		return 0, whole.ErrClosed
	}
	if b.err != nil {
		return 0, b.err
	}
	if b.state == nil {
		b.state, _ = inflaters.Get().(*inflater)
		b.state.in.Reset(b.compressed)
		b.err = b.state.out.Reset(b.state.in)
	}
	if b.err == nil {
		n, b.err = b.state.out.Read(p)
	}
	if b.err != nil {
		b.recycle()
		_ = b.compressed.Close() // Corrupt data must not keep the slot.
	}
	return n, b.err
}

func (b *gzipBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *gzipBody) Close() error {
	b.closed.Store(true)
	if b.reading.TryLock() {
		b.recycle()
		b.reading.Unlock()
	}
	return b.compressed.Close()
}

func (b *gzipBody) recycle() {
	if b.state != nil {
		b.state.in.Reset(nil)
		inflaters.Put(b.state)
		b.state = nil
	}
}
