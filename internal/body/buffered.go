package body

import (
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/steady/steady/internal/buffer"
)

// ErrClosed is what any response body answers after Close. The text is net/http's.
var ErrClosed = errors.New("http: read on closed response body")

// Buffered is a response body that has arrived in full. It holds no connection and
// cannot break. It is safe for concurrent use, and its zero value is empty.
type Buffered struct {
	mu     sync.Mutex
	data   []byte
	owner  *buffer.Buffer
	atEOF  func()
	closed bool
}

// Fill sets the body's bytes before its first use. The body frees owner, and
// calls atEOF before it first reports io.EOF; both may be nil.
func (b *Buffered) Fill(data []byte, owner *buffer.Buffer, atEOF func()) {
	b.data, b.owner, b.atEOF = data, owner, atEOF
}

// Len returns the number of unread bytes.
func (b *Buffered) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.data)
}

func (b *Buffered) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, ErrClosed
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	if len(b.data) > 0 {
		return n, nil
	}
	b.finish().Free()
	return n, io.EOF
}

// WriteTo implements [io.WriterTo].
func (b *Buffered) WriteTo(w io.Writer) (int64, error) {
	b.mu.Lock()
	data, closed := b.data, b.closed
	b.data = nil
	owner := b.owner
	b.owner = nil // Close must neither wait for w nor free what it reads.
	b.mu.Unlock()
	if closed {
		return 0, ErrClosed
	}
	var n int
	var err error
	if len(data) > 0 {
		n, err = w.Write(data)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data, b.owner = data[n:], owner
	if n == len(data) {
		b.finish().Free()
	} else if err == nil {
		err = io.ErrShortWrite
	}
	return int64(n), err
}

// Close drops the unread bytes.
func (b *Buffered) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.atEOF = true, nil
	b.finish().Free()
	return nil
}

func (b *Buffered) finish() *buffer.Buffer {
	if b.atEOF != nil {
		b.atEOF()
	}
	owner := b.owner
	b.data, b.owner, b.atEOF = nil, nil, nil
	return owner
}

// BufferedLen returns the length of a response body that is all in memory, and so needs no watching.
func BufferedLen(r io.Reader) (length int, ok bool) {
	if buffered, ok := r.(*Buffered); ok {
		return buffered.Len(), true
	}
	return 0, r == http.NoBody
}
