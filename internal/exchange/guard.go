package exchange

import (
	"io"
	"net/http"
	"runtime"

	"github.com/steady/steady/internal/buffer"
)

// A source is a response body that holds a slot. Nothing that it can reach may
// point to the Response, or a dropped body would never become garbage.
type source interface {
	io.Reader
	shut(Reason)          // ends the body early; may be called during a Read, and twice
	done() bool           // the slot has been released
	trailer() http.Header // once Read has returned io.EOF
}

// guardedBody is the part of a body that only the caller points to. When it
// becomes garbage, its source gives the slot back.
type guardedBody struct {
	source  source
	resp    *http.Response // nil once it has its trailer
	cleanup runtime.Cleanup
}

func guard(resp *http.Response, s source) *guardedBody {
	b := &guardedBody{source: s, resp: resp}
	b.cleanup = runtime.AddCleanup(b, func(s source) {
		if !s.done() {
			go s.shut(Leaked) // Cleanups share a goroutine, and must not block it.
		}
	}, s)
	return b
}

func (b *guardedBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err == io.EOF && b.resp != nil {
		publishTrailer(b.resp, b.source.trailer())
		b.resp = nil
	}
	runtime.KeepAlive(b) // A blocked Read is not a leak.
	return n, err
}

func (b *guardedBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *guardedBody) Close() error {
	b.cleanup.Stop()
	b.source.shut(Abandoned)
	runtime.KeepAlive(b)
	return nil
}
