// Package whole is the response body that has arrived in full. It holds no
// connection, cannot break and knows its length, so the policy layers need not
// wrap it.
package whole

import (
	"errors"
	"io"
	"sync"

	"github.com/steady/steady/internal/buffer"
)

// ErrClosed is what any response body answers after Close. The text is net/http's.
var ErrClosed = errors.New("http: read on closed response body")

// Body is safe for concurrent use. Its zero value is empty.
type Body struct {
	mu     sync.Mutex
	data   []byte
	owner  *buffer.Buffer
	atEOF  func()
	closed bool
}

// Fill sets the body's bytes before its first use. The body frees owner, and
// calls atEOF before it first reports io.EOF; both may be nil.
func (b *Body) Fill(data []byte, owner *buffer.Buffer, atEOF func()) {
	b.data, b.owner, b.atEOF = data, owner, atEOF
}

// Len returns the number of unread bytes.
func (b *Body) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.data)
}

func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, ErrClosed
	}
	n := copy(p, b.data)
	if b.data = b.data[n:]; len(b.data) > 0 {
		return n, nil
	}
	b.finish().Free()
	return n, io.EOF
}

// WriteTo implements [io.WriterTo].
func (b *Body) WriteTo(w io.Writer) (int64, error) {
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
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.atEOF = true, nil
	b.finish().Free()
	return nil
}

func (b *Body) finish() *buffer.Buffer {
	if b.atEOF != nil {
		b.atEOF()
	}
	owner := b.owner
	b.data, b.owner, b.atEOF = nil, nil, nil
	return owner
}
