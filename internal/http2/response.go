package http2

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/wire"
)

var (
	errNoStatus      = errors.New("malformed response from server: missing status pseudo header")
	errBadStatus     = errors.New("malformed response from server: malformed non-numeric status pseudo header")
	errInterimEnds   = errors.New("1xx informational response with END_STREAM flag")
	errSwitching     = errors.New("malformed response from server: HTTP/2 has no status 101")
	errTrailerPseudo = errors.New("malformed response from server: a pseudo-header in the trailer")
	errTrailerOpen   = errors.New("malformed response from server: a trailer without END_STREAM")
)

// head is a response's status and header.
type head struct {
	status   int
	header   http.Header
	length   int64 // for Response.ContentLength
	bodiless bool  // whatever length it states
}

// receiveBlock takes a head or a trailer.
func (s *stream) receiveBlock(b *block, end bool) {
	if s.gotEnd {
		s.reject(http2.ErrCodeStreamClosed, errAfterEnd)
		return
	}
	s.answered, s.gotEnd = true, end
	err := b.err
	switch {
	case err != nil:
	case s.head.status == 0:
		err = s.receiveHead(b)
	case b.status != "":
		err = errTrailerPseudo
	case !end:
		err = errTrailerOpen
	default:
		s.trailer = b.header
	}
	if err != nil {
		s.reject(http2.ErrCodeProtocol, err)
	} else if end {
		s.receiveEnd()
	}
}

func (s *stream) receiveHead(b *block) error {
	status, err := strconv.Atoi(b.status)
	switch {
	case b.status == "":
		return errNoStatus
	case err != nil || len(b.status) != 3 || status < http.StatusContinue:
		return errBadStatus
	case status < http.StatusOK:
		return s.receiveInterim(head{status: status, header: b.header}, b.size)
	}
	h := head{status: status, header: b.header, length: -1}
	if tunnel := s.method == http.MethodConnect && status < http.StatusMultipleChoices; !tunnel {
		if h.length, err = wire.ParseLength(h.header); err != nil {
			return err
		}
		h.bodiless = s.method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified
	}
	if s.method != http.MethodHead && (h.bodiless || s.gotEnd && h.length < 0) {
		h.length = 0
	}
	s.head, s.remaining, s.c.served = h, h.length, true
	if h.bodiless {
		s.remaining = 0
	}
	if s.refusesUpload() {
		s.stopUpload()
	}
	return nil
}

// receiveInterim bounds all 1xx responses together. With a hook, which can end them itself, it bounds only those that wait for it.
func (s *stream) receiveInterim(h head, size int64) error {
	limit := s.c.engine.headLimit
	if s.traced {
		limit = max(limit, wire.HeadLimit(0))
	}
	s.interimSize += size
	switch {
	case h.status == http.StatusSwitchingProtocols:
		return errSwitching
	case s.gotEnd:
		return errInterimEnds
	case s.interimSize > limit:
		return errInterimTooLarge
	}
	if s.traced || h.status == http.StatusContinue && len(s.interim) == 0 {
		s.interim = append(s.interim, h)
	}
	return nil
}

// handOver makes the response. From here on, the stream gives its room back itself. It takes c.mu.
func (s *stream) handOver(r *conn.Request) *http.Response {
	c := s.c
	// Only a Buffered body can share the allocation: an open one must become garbage while the stream lives.
	both := new(struct {
		resp     http.Response
		buffered body.Buffered
	})
	resp := &both.resp

	c.mu.Lock()
	h, trailer := s.head, s.trailer
	s.handedOver, s.head.header = true, nil
	var arrived chunk
	complete := s.end == io.EOF && len(s.unread.list) <= 1
	if complete && s.unread.length > 0 {
		arrived, s.unread = s.unread.list[0], chunks{}
	}
	if s.end == nil {
		s.watch(r.Context())
	}
	closed := s.closed
	c.mu.Unlock()
	if closed {
		_ = c.owner.Release(s.ending)
	}

	*resp = http.Response{
		Status: statusLine(h.status), StatusCode: h.status, Proto: "HTTP/2.0", ProtoMajor: 2,
		Header: h.header, ContentLength: h.length, Request: r.Request, TLS: c.sock.TLS,
	}
	_ = wire.ParseTrailerNames(resp) // Here the names frame nothing, so a bad one is harmless.
	switch {
	case !complete:
		body.Guard(resp, s)
	case trailer != nil:
		both.buffered.Fill(arrived.data, arrived.memory, func() { body.PublishTrailer(resp, trailer) })
		resp.Body = &both.buffered
	case arrived.data != nil:
		both.buffered.Fill(arrived.data, arrived.memory, nil)
		resp.Body = &both.buffered
	default:
		resp.Body = http.NoBody
	}
	if asksForGzip(r) && h.length != 0 {
		body.Gunzip(resp)
	}
	return resp
}

// watch ends an open body with its request, whether or not anyone is reading.
func (s *stream) watch(ctx context.Context) {
	s.c.openBodies.Add(1)
	s.unwatch = context.AfterFunc(ctx, func() {
		cause := context.Cause(ctx)
		s.c.mu.Lock()
		defer s.c.unlock()
		if s.end == nil {
			s.cancel(conn.Canceled, cause)
			s.dropUnread(cause)
		}
	})
}

func statusLine(status int) string {
	if status == http.StatusOK {
		return "200 OK"
	}
	return strconv.Itoa(status) + " " + http.StatusText(status)
}
