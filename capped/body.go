package capped

import (
	"io"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/fault"
)

// limitedBody yields at most limit bytes, and then the end or an error.
type limitedBody struct {
	inner       io.ReadCloser
	limit, left int64
	announced   bool // Content-Length is over the limit already
	err         error
}

func (b *limitedBody) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	if !b.announced {
		if int64(len(p)) > b.left {
			p = p[:b.left+1] // One byte more tells a body of just the limit from a longer one.
		}
		n, err = b.inner.Read(p)
		if int64(n) <= b.left {
			b.left -= int64(n)
			return n, err
		}
		n--
	}
	b.err = fault.BodyTooLarge(b.limit)
	_ = b.inner.Close() // The connection is freed even if the caller forgets.
	return n, b.err
}

func (b *limitedBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *limitedBody) Close() error { return b.inner.Close() }
