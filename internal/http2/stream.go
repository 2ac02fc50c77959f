package http2

import (
	"io"
	"net/http"
	"sync"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/layer"
)

// stream is one request and its response. Its unexported methods need c.mu, unless they say otherwise.
//
// It holds room on the connection until close. If that comes before handOver, RoundTrip
// gives the room back; afterwards, whoever closes the stream does.
type stream struct {
	c         *connection
	wake      chan struct{}  // for the caller, in RoundTrip or Read
	releasing sync.WaitGroup // between close and the return of Owner.Release
	method    string
	traced    bool // a hook wants the 1xx responses

	id         uint32 // 0 until the head is queued
	queuedAt   int64  // the head's offset in all that the connection sends
	reads      int64  // c.reads when the request came
	handedOver bool
	closed     bool
	needsHTTP1 bool
	ending     conn.Ending // fixed once closed and handed over

	sendWindow int64
	sentEnd    bool
	upload     *upload // set once a streamed body has been started

	answered    bool // HEADERS have arrived
	gotEnd      bool
	interim     []head // 1xx responses that the caller has not seen
	interimSize int64
	head        head  // the final one; its status is 0 before then
	remaining   int64 // of the announced length, or negative
	recvWindow  recvWindow
	pace        pace
	unread      chunks
	held        int // unread bytes that count against the connection's window
	trailer     http.Header
	end         error       // what Read returns after the unread bytes; nil while more may come
	unwatch     func() bool // ends the watch on the context; set while the caller has an open body
}

func (s *stream) live() bool { return s.id != 0 && !s.closed }

// silent reports whether nothing at all has arrived on the connection since the request came.
func (s *stream) silent() bool { return s.reads == s.c.reads.Load() }

// close takes the stream off the connection. Only its first call counts.
func (s *stream) close(ending conn.Ending) {
	if s.closed {
		return
	}
	c := s.c
	ending.Silent = ending.Err != nil && ending.Reason != conn.Unused && s.silent()
	if s.head.status != 0 {
		ending.Stage, ending.StatusCode = conn.Final, s.head.status
	}
	s.closed, s.ending = true, ending
	delete(c.streams, s.id)
	s.stopUpload()
	if s.end == nil {
		s.endResponse(ending.Err)
		layer.Signal(s.wake)
	}
	if s.handedOver {
		s.releasing.Add(1)
		c.ended = append(c.ended, s)
	}
}

// reset closes the stream, and tells the server if that still takes it for open.
func (s *stream) reset(code http2.ErrCode, ending conn.Ending) {
	if s.live() && (!s.sentEnd || !s.gotEnd) {
		_ = s.c.out.framer.WriteRSTStream(s.id, code)
	}
	s.close(ending)
}

// cancel resets the stream for a reason on our side.
func (s *stream) cancel(reason conn.Reason, err error) {
	if reason == conn.Canceled && s.live() && s.silent() {
		s.c.gaveUpInSilence()
	}
	s.reset(http2.ErrCodeCancel, conn.Ending{Reason: reason, Err: err})
}

// reject resets the stream for a fault of the server's (RFC 9113, section 5.4.2).
func (s *stream) reject(code http2.ErrCode, cause error) {
	s.reset(code, conn.Ending{Reason: conn.Failed, Err: http2.StreamError{StreamID: s.id, Code: code, Cause: cause}})
}

// turnAway closes a stream that the server's GOAWAY does not cover.
func (s *stream) turnAway(stage conn.Stage) {
	g := s.c.goAway
	if g.code == http2.ErrCodeHTTP11Required {
		s.needsHTTP1, stage = true, conn.NotProcessed
	}
	s.close(conn.Ending{Reason: conn.Stale, Stage: stage, Err: g.refusal()})
}

// lostStage is the Stage of a request that the server may have processed, and will not finish answering.
func (s *stream) lostStage() conn.Stage {
	if s.answered {
		return conn.Final
	}
	return conn.NotAnswered
}

// endResponse takes no more of the response. What has arrived is the caller's memory from here on.
func (s *stream) endResponse(end error) {
	s.end = end
	s.releaseWindow(s.held)
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
		s.c.openBodies.Add(-1)
	}
	if s.upload != nil {
		s.upload.watch.ResponseEnded()
	}
}

// receiveData takes a DATA frame, whose length with padding is flow. It returns how
// many bytes the stream has kept, and will itself give back to the connection's window.
func (s *stream) receiveData(data []byte, flow int, end bool) (kept int) {
	s.gotEnd = end
	if s.head.status == 0 {
		s.reject(http2.ErrCodeProtocol, errDataBeforeHead)
		return 0
	}
	if !s.recvWindow.take(flow) {
		s.reject(http2.ErrCodeFlowControl, errWindowExceeded)
		return 0
	}
	kept = len(data)
	if s.remaining >= 0 {
		kept = int(min(int64(kept), s.remaining))
	}
	s.unread.write(data[:kept], s.remaining)
	s.held += kept
	if s.remaining > 0 {
		s.remaining -= int64(kept)
	}
	switch {
	case kept < len(data):
		if s.head.bodiless && s.end == nil {
			s.endResponse(io.EOF)
		}
		s.reset(http2.ErrCodeProtocol, conn.Ending{Reason: conn.Failed, Err: errBodyTooLong})
	case end:
		s.receiveEnd()
	case flow > kept:
		s.c.out.windowUpdate(s.id, s.recvWindow.giveBack(flow-kept))
	}
	return kept
}

// receiveEnd follows the frame that carried END_STREAM, once s.gotEnd is set.
func (s *stream) receiveEnd() {
	switch {
	case s.remaining > 0:
		s.reset(http2.ErrCodeProtocol, conn.Ending{Reason: conn.Failed, Err: io.ErrUnexpectedEOF})
		return
	case s.end == nil:
		s.endResponse(io.EOF)
	}
	switch {
	case s.sentEnd && s.upload != nil && !s.refusesUpload() && s.upload.atRisk():
		s.upload.linger()
	case s.sentEnd:
		s.close(conn.Ending{Reason: conn.Finished})
	case s.refusesUpload():
		s.cancel(conn.Abandoned, nil)
	}
}

// refusesUpload reports whether the response's status ends the upload.
func (s *stream) refusesUpload() bool { return s.head.status >= http.StatusMultipleChoices }

// releaseWindow gives up to n of the held bytes back to the connection.
func (s *stream) releaseWindow(n int) {
	n = min(n, s.held)
	s.held -= n
	if s.c.err == nil {
		s.c.out.windowUpdate(0, s.c.recvWindow.giveBack(n))
	}
}

// consumed lets the server send more, now that the caller has read n bytes.
func (s *stream) consumed(n int) {
	c, w := s.c, &s.recvWindow
	s.releaseWindow(n)
	if s.end != nil {
		return
	}
	if s.remaining >= 0 && s.remaining < int64(w.available) {
		w.owed += n // The rest fits as it is. Should padding prove that wrong, receiveData gives this back.
		return
	}
	if room := c.engine.maxStreamWindow - w.size; room > 0 && s.pace.outruns(n, w.size, c.roundTrip, c.now) {
		w.grow(c.engine.reserveGrowth(min((growthFactor-1)*w.size, room)))
	}
	c.out.windowUpdate(s.id, w.giveBack(n))
}

// dropUnread frees the body's memory and its share of the pool's budget, and makes every Read return end.
func (s *stream) dropUnread(end error) {
	s.end = end
	s.unread.discard()
	if grown := s.recvWindow.size - s.c.engine.streamWindow; grown > 0 {
		s.c.engine.growth.Add(-int64(grown))
		s.recvWindow.size -= grown
	}
	layer.Signal(s.wake)
}

// Read implements [body.Stream].
func (s *stream) Read(p []byte) (n int, err error) {
	c := s.c
	c.mu.Lock()
	for s.unread.length == 0 && s.end == nil && len(p) > 0 {
		c.mu.Unlock()
		<-s.wake
		c.mu.Lock()
	}
	n = s.unread.read(p)
	s.consumed(n)
	if s.unread.length == 0 && s.end != nil {
		err = s.end
		s.dropUnread(err)
	}
	s.unlock(err != nil)
	return n, err
}

// Abort implements [body.Stream].
func (s *stream) Abort(leaked bool) {
	s.c.mu.Lock()
	switch {
	case s.end != nil:
	case s.remaining == 0 && s.upload != nil && !s.refusesUpload():
		s.endResponse(io.EOF) // All that was announced is here, so the upload goes on.
		if s.sentEnd {
			s.upload.linger()
		}
	case leaked:
		s.cancel(conn.Leaked, body.ErrClosed)
	default:
		s.cancel(conn.Abandoned, body.ErrClosed)
	}
	s.dropUnread(body.ErrClosed)
	s.unlock(true)
}

// unlock releases c.mu. A caller that is done with a closed stream also waits until
// the Owner has the room back, so that its next request finds it.
func (s *stream) unlock(done bool) {
	wait := done && s.closed
	s.c.unlock()
	if wait {
		s.releasing.Wait()
	}
}

// Trailer implements [body.Stream].
func (s *stream) Trailer() http.Header {
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	return s.trailer
}
