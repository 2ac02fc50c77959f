package http1

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

// drainLimit bounds what an early Close reads of the bytes that have arrived.
const drainLimit = 256 << 10

var errNotArrived = errors.New("the rest of the body has not arrived")

// stream is a response body that still holds its connection. Whoever sets ended
// gives the room back; after that nothing here touches the socket.
type stream struct {
	ended, closed atomic.Bool
	framing       keepalive.Framing
	unwatchBody   func() bool

	reading sync.Mutex // held while a Read waits; guards the rest, but for the exchange's fixed fields
	exchange
	body wire.BodyReader
	err  error
}

// newStream takes over x.
func newStream(x *exchange, shape wire.Shape) *stream {
	s := &stream{exchange: *x, framing: shape.Framing, unwatchBody: func() bool { return true }}
	if shape.Framing == keepalive.Chunked {
		s.in.reserve(bufferedLimit) // Chunks never bypass the buffer.
	}
	s.body = wire.NewBodyReader(&s.in, shape, s.conn.base.ReadBufferSize)
	s.conn.streaming.Store(true)
	if s.ctx.Done() != nil {
		s.unwatchBody = context.AfterFunc(s.ctx, func() { s.cut(conn.Ending{Reason: conn.Canceled, Err: context.Cause(s.ctx)}) })
	}
	return s
}

// claim reports whether its caller is the one to give the room back.
func (s *stream) claim() bool {
	if s.ended.Swap(true) {
		return false
	}
	s.conn.streaming.Store(false)
	return true
}

// cut ends the exchange before the end of its body. Closing the socket wakes a reader, which frees the buffers.
func (s *stream) cut(ending conn.Ending) {
	if !s.claim() {
		return
	}
	s.conn.Close()
	if s.upload != nil {
		s.upload.stop()
	}
	s.conn.release(ending, s.trace)
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	switch {
	case s.closed.Load():
		return 0, body.ErrClosed
	case s.err != nil || len(p) == 0:
		return 0, s.err
	}
	n, err := s.body.Read(p)
	if err != nil {
		s.end(err)
	}
	return n, s.err
}

// end records the error that ends the body. Unless Abort is under way, it ends the exchange too.
func (s *stream) end(err error) {
	s.unwatchBody()
	surplus := s.body.Free()
	defer s.in.free()
	if err == io.EOF && s.framing != keepalive.Sized && (s.ended.Load() || s.conn.aborted.Load() != nil) {
		err = io.ErrUnexpectedEOF // The server may have ended the body only because we were closing.
	}
	switch {
	case err == io.EOF:
		s.err = err
		if s.framing == keepalive.UntilClose && s.missedCloseNotify() {
			s.err = fault.ErrNoCloseNotify
		}
		if s.claim() {
			s.finish(surplus)
		}
	case s.closed.Load():
		s.err = body.ErrClosed
	default:
		ending := s.explain(err)
		if ending.Reason == conn.Died && s.in.err == nil {
			ending.Reason = conn.Failed
		}
		s.err = ending.Err
		s.cut(ending)
	}
}

// Abort implements [body.Stream]. It keeps the connection if the rest of the body has arrived, and never waits for it.
func (s *stream) Abort(leaked bool) {
	if s.closed.Swap(true) {
		return
	}
	s.unwatchBody()
	reason := conn.Abandoned
	if leaked {
		reason = conn.Leaked
	}
	if s.reading.TryLock() {
		if s.err == nil {
			s.end(s.drain(leaked))
		}
		s.reading.Unlock()
	}
	s.cut(conn.Ending{Reason: reason})
}

func (s *stream) drain(leaked bool) error {
	if leaked || s.ended.Load() || s.finished.Reason != conn.Finished && s.upload == nil {
		return errNotArrived
	}
	s.in.polling = true
	scratch := buffer.Get(readSize)
	defer scratch.Free()
	for drained := 0; drained < drainLimit; {
		n, err := s.body.Read(scratch.B)
		if err != nil {
			return err
		}
		drained += n
	}
	return errNotArrived
}

// Trailer implements [body.Stream].
func (s *stream) Trailer() http.Header { return s.body.Trailer }

// upgradedBody is the body of a 101: the connection itself, which the caller owns.
type upgradedBody struct {
	io.Reader
	sock *conn.Socket
}

func newUpgradedBody(in *input) *upgradedBody {
	return &upgradedBody{Reader: io.MultiReader(bytes.NewReader(bytes.Clone(in.unread())), in.sock), sock: in.sock}
}

func (b *upgradedBody) Write(p []byte) (int, error) { return b.sock.Write(p) }

func (b *upgradedBody) CloseWrite() error { return b.sock.CloseWrite() }

func (b *upgradedBody) Close() error { return b.sock.Close() }
