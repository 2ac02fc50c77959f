package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/steady/steady/keepalive"
)

// lineBufferSize bounds a chunk's size line and the trailer section, as in net/http.
const lineBufferSize = 4 << 10

var lineReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, lineBufferSize) }}

// A Source is input that knows how much it can yield without waiting.
type Source interface {
	io.Reader
	Len() int
}

// A BodyReader takes the framing off a response's body. It reports a body that
// ends early as io.ErrUnexpectedEOF, and must not be read after any error.
type BodyReader struct {
	Trailer http.Header // set by the time Read returns io.EOF

	src       Source
	framing   keepalive.Framing
	remaining int64
	lines     *bufio.Reader // over src, for chunks
	chunks    io.Reader
}

// NewBodyReader reads a body of the given shape from src. trailerLimit raises
// the limit on the trailer section above 4 KiB.
func NewBodyReader(src Source, shape Shape, trailerLimit int) BodyReader {
	b := BodyReader{src: src, framing: shape.Framing, remaining: shape.Length}
	if shape.Framing == keepalive.Chunked {
		if trailerLimit > lineBufferSize {
			b.lines = bufio.NewReaderSize(nil, trailerLimit)
		} else {
			b.lines, _ = lineReaders.Get().(*bufio.Reader)
		}
		b.lines.Reset(src)
		b.chunks = httputil.NewChunkedReader(b.lines)
	}
	return b
}

func (b *BodyReader) Read(p []byte) (n int, err error) {
	switch b.framing {
	case keepalive.UntilClose:
		return b.src.Read(p)
	case keepalive.Chunked:
		return b.readChunks(p)
	}
	if b.remaining > 0 {
		n, err = b.src.Read(p[:min(int64(len(p)), b.remaining)])
		b.remaining -= int64(n)
	}
	switch {
	case b.remaining == 0:
		return n, io.EOF
	case err == io.EOF:
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

// readChunks asks for no more bytes than have arrived, framing included: the chunk reader would wait to
// fill p from a large chunk, and make a slow body look like a silent one.
func (b *BodyReader) readChunks(p []byte) (int, error) {
	_, _ = b.lines.Peek(1) // The chunk reader meets any error again.
	n, err := b.chunks.Read(p[:min(len(p), max(b.lines.Buffered()+b.src.Len(), 1))])
	if err == io.EOF {
		err = b.readTrailer()
	}
	return n, err
}

// readTrailer returns io.EOF if the body ends well.
func (b *BodyReader) readTrailer() error {
	for size := len("\r\n"); size <= b.lines.Size(); size++ {
		section, err := b.lines.Peek(size)
		switch {
		case err == io.EOF:
			return fmt.Errorf("http: unexpected EOF reading trailer: %w", io.ErrUnexpectedEOF)
		case err != nil:
			return err
		case string(section) == "\r\n":
			_, _ = b.lines.Discard(size)
			return io.EOF
		case bytes.HasSuffix(section, []byte("\r\n\r\n")):
			fields, rest, err := parseFields(string(section))
			if err != nil {
				return err
			}
			b.Trailer = fields.header
			_, _ = b.lines.Discard(size - len(rest))
			return io.EOF
		}
	}
	return errors.New("http: suspiciously long trailer after chunked body")
}

// Free recycles the reader's memory, and reports whether it had read past the body.
func (b *BodyReader) Free() (surplus bool) {
	if b.lines != nil {
		surplus = b.lines.Buffered() > 0
		b.lines.Reset(nil)
		if b.lines.Size() == lineBufferSize {
			lineReaders.Put(b.lines)
		}
	}
	b.src, b.lines, b.chunks = nil, nil, nil
	return surplus
}
