package http2

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/wire"
)

// uploadBufferSize makes a frame that fills four TLS records.
const uploadBufferSize = 64<<10 - frameHeaderSize

// upload streams a request's body, on a goroutine of its own.
type upload struct {
	s       *stream
	source  *body.Outgoing
	length  int64 // negative if unknown
	trailer http.Header
	watch   *conn.UploadWatch
	oneShot bool

	// Under c.mu.
	sent      int64
	queuedTo  int64       // the offset after its last frame, in all that the connection sends
	lingering *time.Timer // see linger
}

func (x *exchange) startUpload() {
	s, ctx := x.stream, x.ctx
	u := &upload{s: s, source: x.r.Replay.Stream(), length: x.length, trailer: x.r.Trailer, oneShot: x.r.OneShot}
	u.watch = conn.WatchUpload(ctx, func(reason conn.Reason) {
		cause := errUploadStalled
		if reason == conn.Canceled {
			cause = context.Cause(ctx)
		}
		s.c.mu.Lock()
		defer s.c.unlock()
		s.cancel(reason, cause)
	})

	s.c.mu.Lock()
	s.upload = u
	if s.closed || s.refusesUpload() {
		s.stopUpload()
	} else if s.end != nil {
		u.watch.ResponseEnded()
	}
	s.c.mu.Unlock()
	go u.run(x.r.Trace)
}

// stopUpload wakes the upload, wherever it waits, to find that it is over. It needs c.mu.
func (s *stream) stopUpload() {
	if s.upload != nil {
		s.upload.source.Interrupt()
		stopTimer(s.upload.lingering)
		s.c.writable.Broadcast()
	}
}

// sendable is how many of n bytes one DATA frame may carry now. It needs c.mu.
func (s *stream) sendable(n int) int {
	return int(max(min(int64(n), int64(s.c.frameSize), s.sendWindow, s.c.sendWindow), 0))
}

func (s *stream) spend(n int) {
	s.sendWindow -= int64(n)
	s.c.sendWindow -= int64(n)
}

func (u *upload) run(trace *httptrace.ClientTrace) {
	s, c := u.s, u.s.c
	defer u.watch.Stop()
	err := u.send()

	c.mu.Lock()
	if err != nil && u.stopped() {
		err = errUploadStopped
	} else if err != nil {
		s.cancel(conn.Failed, err)
	}
	c.unlock()
	_ = u.source.Close()
	conn.TraceWrote(trace, err)
}

// wait returns when something may have changed. If the socket is what the upload waits for, any write is progress. It needs c.mu.
func (u *upload) wait(forSocket bool) {
	c := u.s.c
	written := c.written.Load()
	c.flush()
	c.writable.Wait()
	if forSocket && c.written.Load() != written {
		u.watch.Progress()
	}
}

// stopped needs c.mu.
func (u *upload) stopped() bool { return u.s.closed || u.s.refusesUpload() }

func (u *upload) send() error {
	size := int64(uploadBufferSize)
	if u.length >= 0 {
		size = min(size, u.length)
	}
	memory := buffer.Get(int(size))
	defer memory.Free()
	buf := memory.B[:min(len(memory.B), uploadBufferSize)]
	for total := int64(0); ; {
		n, err := u.source.Read(buf)
		total += int64(n)
		// The last bytes wait for proof that they are the last: with them, the server might act.
		for err == nil && total == u.length {
			var surplus int
			surplus, err = u.source.Read(make([]byte, 1))
			total += int64(surplus)
		}
		switch {
		case err != nil && err != io.EOF:
			return err
		case u.length >= 0 && (total > u.length || err != nil && total < u.length):
			return wire.LengthError(u.length, total)
		case err != nil:
			_ = u.source.Close() // Before the server can answer, so that the caller finds it closed.
			return u.finish(buf[:n])
		}
		if err := u.write(buf[:n], nil); err != nil {
			return err
		}
	}
}

// finish sends the last bytes and the trailer, which the body may have filled in.
func (u *upload) finish(data []byte) error {
	trailer, err := wire.ValidateTrailer(u.trailer)
	if err != nil {
		return err
	}
	return u.write(data, trailer)
}

// write queues data as the windows and the queue allow. With a trailer, which may be empty, it ends the stream.
func (u *upload) write(data []byte, trailer *wire.Header) error {
	s, c := u.s, u.s.c
	c.mu.Lock()
	defer c.unlock()
	for len(data) > 0 && !u.stopped() {
		n := s.sendable(len(data))
		if n == 0 || len(c.out.frames) >= dataBacklog {
			u.wait(n > 0)
			continue
		}
		s.sentEnd = n == len(data) && trailer != nil && len(trailer.Fields) == 0
		c.out.data(s.id, data[:n], s.sentEnd)
		s.spend(n)
		data, u.sent = data[n:], u.sent+int64(n)
		u.watch.Progress()
	}
	switch {
	case u.stopped():
		return errUploadStopped
	case trailer == nil:
		return nil
	case !s.sentEnd:
		if err := u.writeTrailer(trailer); err != nil {
			return err
		}
	}
	u.queuedTo = c.out.end()
	if s.end != nil {
		u.linger()
	}
	if c.engine.headTimeout > 0 {
		layer.Signal(s.wake)
	}
	return nil
}

// writeTrailer ends the stream. It needs c.mu.
func (u *upload) writeTrailer(trailer *wire.Header) error {
	s, c := u.s, u.s.c
	defer c.encoder.reset()
	c.encoder.listFields(trailer)
	switch {
	case c.encoder.size > c.headLimit:
		return errRequestTooLarge
	case c.encoder.size == 0:
		c.out.data(s.id, nil, true)
	default:
		c.out.headers(s.id, c.encoder.encode(), c.frameSize, true)
	}
	s.sentEnd = true
	return nil
}
