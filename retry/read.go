package retry

import (
	"fmt"
	"io"
	"net/http"

	"github.com/steady/steady/capped"
)

// A Content-Length is only the server's word. It gets this much memory at once,
// and then growth times what has arrived.
const (
	trustedLength = 2 << 20
	growth        = 4
)

// readBody is capped.ReadAll, with the buffer sized by resp's length.
func readBody(resp *http.Response, maxBody int64) ([]byte, error) {
	length := resp.ContentLength
	if length <= 0 {
		return capped.ReadAll(resp.Body, maxBody)
	}
	var data []byte
	for maxBody == 0 || max(length, int64(len(data))) <= maxBody {
		if len(data) == cap(data) {
			data = append(make([]byte, 0, nextSize(length, len(data))), data...)
		}
		n, err := resp.Body.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case err == io.EOF && (maxBody == 0 || int64(len(data)) <= maxBody):
			return data, nil
		case err != nil && err != io.EOF:
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w of %d bytes", capped.ErrBodyTooLarge, maxBody)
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
