package layer

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"strings"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
)

// A Content-Length is only the server's word. It gets this much memory at once,
// and then growth times what has arrived.
const (
	trustedLength = 2 << 20
	growth        = 4
)

// ReadAll is capped.ReadAll. A positive contentLength sizes the buffer.
func ReadAll(r io.Reader, contentLength, limit int64) (data []byte, err error) {
	limit = cmp.Or(limit, math.MaxInt64)
	limited := io.LimitReader(r, min(limit, math.MaxInt64-1)+1) // One byte more shows a body that is too long.
	switch exact := lengthInMemory(r); {
	case max(exact, contentLength) > limit:
		return nil, fault.BodyTooLarge(limit)
	case exact > 0:
		data = make([]byte, exact)
		_, err = io.ReadFull(r, data)
	case contentLength > 0:
		data, err = readSized(limited, contentLength)
	default:
		data, err = io.ReadAll(limited)
	}
	switch {
	case int64(len(data)) > limit:
		return nil, fault.BodyTooLarge(limit)
	case err != nil:
		return nil, err
	}
	return data, nil
}

// lengthInMemory is 0 unless r is in memory.
func lengthInMemory(r io.Reader) int64 {
	switch r.(type) {
	case *body.Buffered, *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return int64(r.(interface{ Len() int }).Len()) //nolint:forcetypeassert // Each of these has it.
	}
	return 0
}

// readSized is io.ReadAll for a reader that is said to hold length bytes.
func readSized(r io.Reader, length int64) (data []byte, err error) {
	for err == nil {
		if len(data) == cap(data) {
			data = append(make([]byte, 0, nextSize(length, len(data))), data...)
		}
		var n int
		n, err = r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
	}
	if err == io.EOF {
		err = nil
	}
	return data, err
}

// nextSize returns the size for a buffer that is full with have bytes. The
// steps lead up to length exactly, and one byte more leaves room to see the end.
func nextSize(length int64, have int) int {
	if int64(have) > length { // Middleware has decoded the body, and left its length.
		return 2 * have
	}
	size := length
	for size > max(trustedLength, growth*int64(have)) {
		size = size/growth + 1
	}
	return int(size) + 1
}
