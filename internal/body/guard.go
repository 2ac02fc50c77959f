package body

import (
	"io"
	"maps"
	"net/http"
	"runtime"
	"time"

	"github.com/steady/steady/internal/buffer"
)

// A Stream is a response body that holds room on a connection. Nothing that it
// can reach may point to the Response, or a dropped body would never become garbage.
type Stream interface {
	io.Reader
	// Abort ends the body early: by Close, or because it leaked. It may be called
	// during a Read, twice, and after the body has ended.
	Abort(leaked bool)
	// Trailer is called once Read has returned io.EOF. It may return nil.
	Trailer() http.Header
}

// guarded is the part of a body that only the caller points to.
type guarded struct {
	stream  Stream
	resp    *http.Response // nil once it has its trailer
	cleanup runtime.Cleanup
}

// Guard makes s the body of resp, and aborts it if the caller drops it without Close.
func Guard(resp *http.Response, s Stream) {
	b := &guarded{stream: s, resp: resp}
	if !inBubble() {
		b.cleanup = runtime.AddCleanup(b, func(s Stream) {
			go s.Abort(true) // Cleanups share a goroutine, and must not block it.
		}, s)
	}
	resp.Body = b
}

// inBubble reports whether this goroutine is under testing/synctest, whose clock has no
// monotonic reading. A cleanup runs outside the bubble, and would crash on its channels.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores that reading.
}

func (b *guarded) Read(p []byte) (int, error) {
	n, err := b.stream.Read(p)
	if err == io.EOF && b.resp != nil {
		b.cleanup.Stop()
		PublishTrailer(b.resp, b.stream.Trailer())
		b.resp = nil
	}
	runtime.KeepAlive(b) // A blocked Read is not a leak.
	return n, err
}

func (b *guarded) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *guarded) Close() error {
	b.cleanup.Stop()
	b.stream.Abort(false)
	runtime.KeepAlive(b)
	return nil
}

// PublishTrailer adds trailer to the names that resp announced.
func PublishTrailer(resp *http.Response, trailer http.Header) {
	if resp.Trailer == nil {
		resp.Trailer = trailer
	} else {
		maps.Copy(resp.Trailer, trailer)
	}
}
