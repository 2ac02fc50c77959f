package exchange

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/textproto"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/abort"
	whole "github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/socket"
	"github.com/steady/steady/internal/wire"
)

const errHeadTimeout = fault.Timeout("net/http: timeout awaiting response headers")

// HTTP1 is a connection that serves one request at a time, on the caller's goroutine.
type HTTP1 struct {
	sock    *socket.Conn
	base    *http.Transport
	batcher *socket.Batcher
	slot    Slot
	watcher abort.Watcher // closes the socket if a request ends before its head is in

	leaving   func() // sets headTimer, as a request is about to be written; bound once
	headTimer *time.Timer

	cause     atomic.Pointer[error] // why the socket was closed under a reader
	streaming atomic.Bool
	upgraded  atomic.Bool
}

// NewHTTP1 takes over sock.
func NewHTTP1(sock *socket.Conn, base *http.Transport, batcher *socket.Batcher, slot Slot) *HTTP1 {
	c := &HTTP1{sock: sock, base: base, batcher: batcher, slot: slot}
	c.watcher.Init(c.Close)
	c.leaving = func() { c.headTimer = c.limitHeadWait() }
	sock.Rest()
	return c
}

// Close returns once the socket is closed. It spares one that a caller has taken over.
func (c *HTTP1) Close() {
	if c.watcher.Release(); !c.upgraded.Load() {
		_ = c.sock.Close()
	}
}

// OpenBodies counts the response bodies that hold the connection.
func (c *HTTP1) OpenBodies() int {
	if c.streaming.Load() {
		return 1
	}
	return 0
}

// fail closes the socket, and has the reader that this wakes report err.
func (c *HTTP1) fail(err error) {
	c.cause.CompareAndSwap(nil, &err)
	c.Close()
}

// explain returns the cause behind a failed read, or nil if the failure is the peer's.
func (c *HTTP1) explain(req *http.Request) (Reason, error) {
	if err := abort.Cause(req); err != nil {
		return Canceled, err
	}
	if err := c.cause.Load(); err != nil {
		return Failed, *err
	}
	return Failed, nil
}

// response lets a Response and its small parts share one allocation.
type response struct {
	http.Response
	whole  whole.Buffered
	values [8]string // for the header
}

// call is the state of one exchange up to the end of the response's head.
type call struct {
	in       input
	upload   *upload     // nil if the request went out in one write
	deadline *time.Timer // limits the wait for the head, after that write
	wrote    bool
	heard    bool // a byte of the response arrived
	writeErr error
}

// RoundTrip sends r. If it fails, the connection is closed.
func (c *HTTP1) RoundTrip(r *Request, use Use) (*http.Response, Failure) {
	if err := r.encode(c.base); err != nil {
		c.Close()
		return nil, Failure{Err: err, Reason: Failed}
	}
	stop := c.watcher.Watch(r.Request)
	x := call{in: input{sock: c.sock}}
	err := c.send(r, use, &x)
	resp := &response{Response: http.Response{Request: r.Request, TLS: c.sock.TLS}}
	var shape wire.Shape
	if err == nil {
		shape, err = c.readHead(r, &x, &resp.Response, resp.values[:])
	}
	if x.deadline != nil && !x.deadline.Stop() || x.writeErr != nil {
		shape.Reusable = false // The timer is closing the socket, or the server waits for the request's rest.
	}
	if err != nil {
		stop()
		return nil, c.failure(r, &x, err)
	}
	if x.upload != nil {
		x.upload.answered(shape.Reusable && !r.OneShot)
	}
	if err := c.deliver(r, &x, resp, shape, stop); err != nil {
		return nil, c.failure(r, &x, err)
	}
	return &resp.Response, Failure{}
}

// send writes the request, or starts to. A write that fails part-way is no
// error yet: the server may have answered, and closed, without reading it all.
func (c *HTTP1) send(r *Request, use Use, x *call) error {
	unchecked := use.Kept()
	if unchecked && (r.Trace != nil || r.body != nil) {
		if unchecked = false; !c.sock.Clean() {
			return socket.ErrDirty
		}
	}
	if r.Trace != nil {
		use.announce(r.Trace, c.sock.Public())
		r.traceHead()
	}
	if r.body != nil {
		x.upload = startUpload(c, r)
		return nil
	}
	var n int
	switch {
	case unchecked && use.Crowded:
		n, x.writeErr = c.sock.Ask(r.encoded, c.batcher, c.leaving)
	case unchecked:
		n, x.writeErr = c.sock.Ask(r.encoded, nil, c.leaving)
	default:
		c.leaving()
		n, x.writeErr = c.sock.Write(r.encoded)
	}
	x.deadline, c.headTimer = c.headTimer, nil
	traceWrote(r.Trace, x.writeErr)
	if x.wrote = n > 0; !x.wrote {
		return x.writeErr
	}
	if x.writeErr != nil {
		if x.deadline != nil {
			x.deadline.Stop()
		}
		x.deadline = time.AfterFunc(moment, c.Close)
	}
	return nil
}

// limitHeadWait starts ResponseHeaderTimeout, and returns nil if there is none.
func (c *HTTP1) limitHeadWait() *time.Timer {
	if c.base.ResponseHeaderTimeout <= 0 {
		return nil
	}
	return time.AfterFunc(c.base.ResponseHeaderTimeout, func() { c.fail(errHeadTimeout) })
}

// readHead reads up to the end of the final head, past any 1xx (RFC 9110, section 15.2).
func (c *HTTP1) readHead(r *Request, x *call, resp *http.Response, spare []string) (wire.Shape, error) {
	x.in.buf = buffer.Get(max(readSize, c.base.ReadBufferSize))
	if err := x.in.fill(); err != nil {
		return wire.Shape{}, err
	}
	x.heard = true
	trace := r.Trace
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	limit := wire.HeadLimit(c.base.MaxResponseHeaderBytes)
	for used := int64(0); ; {
		head, err := nextHead(&x.in, used, limit)
		if err != nil {
			return wire.Shape{}, err
		}
		shape, err := wire.ParseHead(resp, head, spare)
		if err != nil || resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols {
			return shape, err
		}
		if resp.StatusCode == http.StatusContinue && x.upload != nil {
			x.upload.invited()
		}
		if trace == nil || trace.Got1xxResponse == nil {
			used += int64(len(head))
		} else if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
			return shape, err
		}
		*resp, spare = http.Response{Request: resp.Request, TLS: resp.TLS}, nil
	}
}

// nextHead reads one head, of which used bytes of the limit are gone already.
func nextHead(in *input, used, limit int64) (string, error) {
	var scanner wire.HeadScanner
	for {
		seen := in.unread()
		seen = seen[:min(int64(len(seen)), limit-used)]
		length, err := scanner.Scan(seen)
		switch {
		case err != nil:
			return "", err
		case length > 0:
			in.start += length
			return string(seen[:length]), nil
		case used+int64(len(seen)) == limit:
			return "", wire.HeadLimitError(limit)
		}
		if err := in.fill(); err == io.EOF {
			return "", scanner.Truncated(in.unread())
		} else if err != nil {
			return "", err
		}
	}
}

// failure ends the exchange, and works out what err means for the request.
func (c *HTTP1) failure(r *Request, x *call, err error) Failure {
	reason, cause := c.explain(r.Request)
	if x.upload != nil {
		x.writeErr = x.upload.writeError()
	}
	c.Close()
	x.in.free()
	if x.upload != nil {
		x.wrote = x.upload.abandon()
	}
	switch {
	case cause != nil:
		return Failure{Err: cause, Reason: reason}
	case errors.Is(err, socket.ErrDirty):
		return Failure{Err: fault.MarkUnsent(err), Stage: TurnedAway, Reason: Stale}
	case x.heard:
		return Failure{Err: fmt.Errorf("net/http: HTTP/1.x transport connection broken: %w", err), Reason: Failed}
	case x.writeErr != nil && errors.Is(err, net.ErrClosed): // We gave up on an answer.
		err = x.writeErr
	}
	if !x.wrote {
		return Failure{Err: fault.MarkUnsent(err), Stage: Unsent, Reason: Failed}
	}
	return Failure{Err: err, Stage: Unanswered, Reason: Failed}
}
