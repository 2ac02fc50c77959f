package http1

import (
	"io"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/conn"
)

// readSize is the read buffer's least size: a whole TLS record.
const readSize = 16 << 10

// input buffers one response. Unlike a bufio.Reader it can grow, fill without
// waiting, and give its memory away.
type input struct {
	sock       *conn.Socket
	buf        *buffer.Buffer
	start, end int   // of the unread bytes
	err        error // follows them, and stays: the kernel reports a reset only once
	polling    bool  // Read fails rather than wait
}

func (in *input) unread() []byte { return in.buf.B[in.start:in.end] }

// Len returns the number of bytes that Read has at hand.
func (in *input) Len() int { return in.end - in.start }

func (in *input) free() {
	in.buf.Free()
	in.buf = nil
}

// reserve makes room for size unread bytes.
func (in *input) reserve(size int) {
	if in.start+size <= len(in.buf.B) {
		return
	}
	old, unread := in.buf, in.unread()
	if size > len(old.B) {
		in.buf = buffer.Get(max(size, 2*len(old.B)))
		defer old.Free()
	}
	in.start, in.end = 0, copy(in.buf.B, unread)
}

// fill waits for more bytes, and fails only if it gets none.
func (in *input) fill() error {
	const mostEmptyReads = 100
	in.reserve(in.Len() + 1)
	for range mostEmptyReads {
		if in.err != nil {
			return in.err
		}
		var n int
		n, in.err = in.sock.Read(in.buf.B[in.end:])
		if n > 0 {
			in.end += n
			return nil
		}
	}
	return io.ErrNoProgress
}

// poll adds what has arrived, and reports whether there was anything.
func (in *input) poll() bool {
	if in.err != nil {
		return false
	}
	in.reserve(in.Len() + 1)
	var n int
	n, in.err = in.sock.Poll(in.buf.B[in.end:])
	in.end += n
	return n > 0
}

// Read lets a large read bypass the buffer.
func (in *input) Read(p []byte) (n int, err error) {
	if in.Len() == 0 {
		in.start, in.end = 0, 0
		if in.polling && !in.poll() && in.err == nil {
			return 0, errNotArrived
		}
	}
	if in.Len() == 0 {
		if len(p) >= len(in.buf.B) && in.err == nil {
			if !in.sock.HasDescriptor() {
				p = p[:len(p)-1] // A body's last byte goes through the buffer, where any surplus shows up with it.
			}
			n, in.err = in.sock.Read(p)
			return n, in.err
		}
		if err := in.fill(); err != nil {
			return 0, err
		}
	}
	n = copy(p, in.unread())
	in.start += n
	return n, nil
}
