package exchange

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/abort"
	whole "github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/socket"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

// drainLimit bounds what an early Close reads of the bytes that have arrived.
const drainLimit = 256 << 10

var errNotArrived = errors.New("the rest of the body has not arrived")

// stream is an HTTP/1.1 body that still holds its connection. Whoever sets
// ended concludes the exchange; after that nothing here touches the socket.
type stream struct {
	end    conclusion
	req    *http.Request
	stop   func() bool // ends the watch on req
	ended  atomic.Bool
	closed atomic.Bool

	unsized bool

	reading sync.Mutex // guards the rest, and is held while a Read waits
	in      streamInput
	body    wire.BodyReader
	err     error
}

// streamInput is an input that can be told not to wait.
type streamInput struct {
	input
	draining bool
}

func (in *streamInput) Read(p []byte) (int, error) {
	if in.draining && in.Len() == 0 && !in.poll() && in.err == nil {
		return 0, errNotArrived
	}
	return in.input.Read(p)
}

func newStream(end conclusion, req *http.Request, in input, shape wire.Shape) *stream {
	s := &stream{end: end, req: req, in: streamInput{input: in}, unsized: shape.Framing != keepalive.Sized}
	if shape.Framing == keepalive.Chunked {
		s.in.reserve(wholeLimit) // Chunks never bypass the buffer.
	}
	s.body = wire.NewBodyReader(&s.in, shape, end.conn.base.ReadBufferSize)
	end.conn.streaming.Store(true)
	s.stop = abort.Watch(req, func() { s.conclude(Canceled) })
	return s
}

func (s *stream) conclude(reason Reason) {
	if s.ended.Swap(true) {
		return
	}
	if reason != Canceled {
		s.stop()
	}
	s.end.conn.streaming.Store(false)
	s.end.conclude(reason)
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	switch {
	case s.closed.Load():
		return 0, whole.ErrClosed
	case s.err != nil || len(p) == 0:
		return 0, s.err
	}
	n, err := s.body.Read(p)
	if err != nil {
		s.finish(err)
	}
	return n, s.err
}

// finish records the error that ends the body, and concludes the exchange.
func (s *stream) finish(err error) {
	surplus := s.body.Free() || s.in.Len() > 0 || s.in.err != nil
	s.in.free()
	if err == io.EOF && s.unsized && (s.ended.Load() || s.end.conn.cause.Load() != nil) {
		err = io.ErrUnexpectedEOF // The server may have ended the body only because we were closing.
	}
	s.err = err
	switch {
	case err == io.EOF && surplus:
		s.conclude(unlessOneShot(s.end, Stale))
	case err == io.EOF:
		s.conclude(Finished)
	case s.closed.Load():
		s.err = whole.ErrClosed
	default:
		reason, cause := s.end.conn.explain(s.req)
		if cause != nil {
			s.err = cause
		}
		s.conclude(reason)
	}
}

// shut keeps the connection if the rest of the body has arrived, and never waits for it.
func (s *stream) shut(reason Reason) {
	if s.closed.Swap(true) {
		return
	}
	if s.reading.TryLock() { // Otherwise closing the socket wakes the reader, which frees the buffers.
		if s.err == nil {
			s.finish(s.drain(reason))
		}
		s.reading.Unlock()
	}
	s.conclude(reason)
}

func (s *stream) drain(reason Reason) error {
	if reason == Leaked || s.end.ending.Reason != Finished || s.ended.Load() {
		return errNotArrived
	}
	s.in.draining = true
	scratch := buffer.Get(readSize)
	defer scratch.Free()
	for drained := 0; drained < drainLimit; {
		n, err := s.body.Read(scratch.B)
		if drained += n; err != nil {
			return err
		}
	}
	return errNotArrived
}

func (s *stream) done() bool { return s.ended.Load() }

func (s *stream) trailer() http.Header { return s.body.Trailer }

// upgradedBody is the body of a 101: the connection itself, which the caller owns.
type upgradedBody struct {
	io.Reader
	sock *socket.Conn
}

func newUpgradedBody(sock *socket.Conn, in *input) *upgradedBody {
	early := bytes.Clone(in.unread())
	in.free()
	return &upgradedBody{Reader: io.MultiReader(bytes.NewReader(early), sock), sock: sock}
}

func (b *upgradedBody) Write(p []byte) (int, error) { return b.sock.Public().Write(p) }

func (b *upgradedBody) CloseWrite() error { return b.sock.CloseWrite() }

func (b *upgradedBody) Close() error { return b.sock.Close() }
