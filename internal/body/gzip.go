package body

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/fault"
)

// Gunzip decodes resp's body if gzip is its one coding. Call it for a response
// with a body, to a request in which the transport itself asked for gzip.
func Gunzip(resp *http.Response) {
	if codings := resp.Header["Content-Encoding"]; len(codings) != 1 || !strings.EqualFold(codings[0], "gzip") {
		return
	}
	delete(resp.Header, "Content-Encoding")
	delete(resp.Header, "Content-Length")
	resp.Body, resp.ContentLength, resp.Uncompressed = &gzipped{compressed: resp.Body}, -1, true
}

// inflater is the state of a decompression, which is costly to make.
type inflater struct {
	in  *bufio.Reader
	out gzip.Reader
}

var inflaters = sync.Pool{New: func() any { return &inflater{in: bufio.NewReaderSize(nil, 16<<10)} }}

type gzipped struct {
	compressed io.ReadCloser
	closed     atomic.Bool

	reading sync.Mutex
	state   *inflater // from the first Read to the last
	err     error
}

func (b *gzipped) Read(p []byte) (n int, err error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.closed.Load() {
		return 0, ErrClosed
	}
	if b.err != nil {
		return 0, b.err
	}
	if b.state == nil {
		b.state, _ = inflaters.Get().(*inflater)
		b.state.in.Reset(b.compressed)
		b.err = b.state.beginMember()
	}
	for n == 0 && b.err == nil && len(p) > 0 {
		n, b.err = b.state.out.Read(p)
		if b.err == io.EOF {
			b.err = b.state.nextMember()
		}
	}
	if b.err != nil {
		b.recycle()
		_ = b.compressed.Close() // Corrupt data must not keep the connection.
	}
	return n, b.err
}

func (s *inflater) beginMember() error {
	err := s.out.Reset(s.in)
	s.out.Multistream(false)
	return err
}

// nextMember follows a member whose checksum held, which proves as much as TLS's closing alert.
func (s *inflater) nextMember() error {
	_, err := s.in.Peek(1)
	if errors.Is(err, fault.ErrNoCloseNotify) {
		return io.EOF
	}
	if err != nil {
		return err
	}
	return s.beginMember()
}

func (b *gzipped) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *gzipped) Close() error {
	b.closed.Store(true)
	if b.reading.TryLock() {
		b.recycle()
		b.reading.Unlock()
	}
	return b.compressed.Close()
}

func (b *gzipped) recycle() {
	if b.state != nil {
		b.state.in.Reset(nil)
		inflaters.Put(b.state)
		b.state = nil
	}
}
