package exchange

import (
	"io"
	"net/http"
	"reflect"
	"sync/atomic"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/replay"
)

// http2Stream is an HTTP/2 body that still counts as a user of its connection.
type http2Stream struct {
	conn   *HTTP2
	req    *http.Request
	inner  *http.Response
	upload *replay.Loan // nil without a request body
	stop   func() bool  // ends the watch on req
	ended  atomic.Bool
	closed atomic.Bool // inner's body
}

// endedWithHead reports whether the stream ended with its head. net/http then
// gives it a body of no size, which has nothing to wait for.
func endedWithHead(inner *http.Response) bool { return reflect.TypeOf(inner.Body).Size() == 0 }

func newHTTP2Stream(c *HTTP2, req *http.Request, inner *http.Response, upload *replay.Loan) *http2Stream {
	s := &http2Stream{conn: c, req: req, inner: inner, upload: upload}
	c.openBodies.Add(1)
	s.stop = abort.Watch(req, func() {
		if uploading(s.upload) && !s.closed.Swap(true) {
			s.abortUpload() // net/http does not watch the request while it waits for the body.
		}
		s.conclude(Canceled)
	})
	return s
}

func (s *http2Stream) conclude(reason Reason) {
	if s.ended.Swap(true) {
		return
	}
	if reason != Canceled {
		s.stop()
	}
	s.conn.openBodies.Add(-1)
	s.conn.release(reason, s.upload)
}

func (s *http2Stream) Read(p []byte) (int, error) {
	n, err := s.inner.Body.Read(p)
	if err == io.EOF {
		s.conclude(Finished)
	} else if err != nil {
		if cause := abort.Cause(s.req); cause != nil {
			err = cause
		}
		s.shut(Failed)
	}
	return n, err
}

func (s *http2Stream) shut(reason Reason) {
	switch {
	case s.closed.Swap(true): // Each Close would credit the unread bytes to the connection again.
	case uploading(s.upload):
		s.abortUpload()
	default:
		_ = s.inner.Body.Close()
	}
	s.conclude(reason)
}

// abortUpload waits only a moment: net/http's Close waits for a Read of the
// request body, which not every body's Close interrupts.
func (s *http2Stream) abortUpload() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = s.inner.Body.Close()
	}()
	awaitMoment(closed)
}

func (s *http2Stream) done() bool { return s.ended.Load() }

func (s *http2Stream) trailer() http.Header { return s.inner.Trailer }
