package http1

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

// surplusTimeout is how long a socket without a descriptor stays out of the pool
// when bytes may lie behind its response.
const surplusTimeout = 10 * time.Millisecond

// errClosedIdle means that the server closed, or sent something, before it was asked. The text is net/http's.
var errClosedIdle = errors.New("http: server closed idle connection")

// exchange is one request and its response, from the first write until the room is given back.
type exchange struct {
	conn   *Conn
	ctx    context.Context
	trace  *httptrace.ClientTrace
	in     input
	upload *upload // nil if the request went out in one write

	needsCloseNotify bool

	unwatch  func() bool // keeps the context's end from closing the socket; nil when it would not
	wrote    bool        // a byte of the request has left
	heard    bool        // a byte of the response has arrived
	finished conn.Ending // how the exchange ends if its body does so well
	released bool        // the room was given back, or a body has taken over that duty
}

// response lets a Response and a buffered body share one allocation.
type response struct {
	http.Response
	buffered body.Buffered
}

// RoundTrip implements [conn.Conn].
func (c *Conn) RoundTrip(r *conn.Request, use conn.Use) (*http.Response, conn.Failure) {
	x := exchange{conn: c, ctx: r.Context(), trace: r.Trace, in: input{sock: c.sock}, needsCloseNotify: !r.AllowMissingCloseNotify}
	defer func() {
		if !x.released { // A hook has panicked.
			x.release(conn.Ending{Reason: conn.Failed})
		}
	}()
	msg, err := encode(r, c.base)
	if err == nil {
		err = context.Cause(x.ctx)
	}
	if err != nil {
		msg.buf.Free()
		x.release(conn.Ending{Reason: conn.Unused})
		return nil, conn.Failure{Err: err}
	}

	if x.ctx.Done() != nil {
		x.unwatch = context.AfterFunc(x.ctx, c.close)
	}
	c.wantHead(true)
	if err := x.send(r, &msg, use); err != nil {
		return nil, x.fail(err)
	}
	resp := &response{Response: http.Response{Request: r.Request, TLS: c.sock.TLS}}
	shape, err := x.readHead(&resp.Response)
	if err == nil {
		err = x.deliver(r, resp, shape)
	}
	if err != nil {
		return nil, x.fail(err)
	}
	return &resp.Response, conn.Failure{}
}

// deliver gives resp its body, and releases the connection unless that body needs it.
func (x *exchange) deliver(r *conn.Request, resp *response, shape wire.Shape) error {
	c := x.conn
	tooLate := c.wantHead(false)
	x.finished.StatusCode = resp.StatusCode
	switched := resp.StatusCode == http.StatusSwitchingProtocols
	switch {
	case tooLate || !shape.Reusable || r.OneShot || switched || r.Method == http.MethodConnect: // What follows those two is not HTTP.
		x.finished.Reason = conn.OneShot
	case shape.Fields.Values("Keep-Alive") != nil:
		x.finished.ServerLimit = keepalive.ServerLimit(resp.Header)
	}
	if x.upload != nil {
		x.upload.answered(resp.StatusCode, x.finished.Reason == conn.Finished)
	}
	upgraded := switched && conn.WantsUpgrade(resp.Header)
	buffered := !upgraded && x.bufferBody(resp, shape)

	// A server that sees our TLS alert may cut its answer short, and still end it properly.
	if !x.stopWatching() {
		return context.Cause(x.ctx)
	}
	if a := c.aborted.Load(); a != nil && (!buffered || resp.StatusCode < http.StatusMultipleChoices) {
		return a.err // A success is no answer to a request whose body failed.
	}
	switch {
	case upgraded:
		c.upgraded.Store(true)
		resp.Body = newUpgradedBody(&x.in)
		x.release(conn.Ending{Reason: conn.Upgraded})
		return nil
	case buffered:
		x.finish(false)
	default:
		x.released = true
		body.Guard(&resp.Response, newStream(x, shape))
	}
	if r.Gzip && shape.Framing != keepalive.NoBody && shape.Fields.Values("Content-Encoding") != nil {
		body.Gunzip(&resp.Response)
	}
	return nil
}

// stopWatching reports false if the context's end is closing the socket.
func (x *exchange) stopWatching() bool {
	stopped := x.unwatch == nil || x.unwatch()
	x.unwatch = nil
	return stopped
}

// finish ends an exchange whose response has arrived whole. surplus tells of bytes behind it.
func (x *exchange) finish(surplus bool) {
	ending := x.finished
	if ending.Reason == conn.Finished && (surplus || x.in.Len() > 0 || x.in.err != nil) {
		ending.Reason = conn.Stale
	}
	x.in.free()
	x.released = true
	if x.upload == nil {
		x.conn.release(ending, x.trace)
	} else {
		x.upload.responseEnded(ending)
	}
}

// fail ends the exchange, and works out what err means for the request.
func (x *exchange) fail(err error) conn.Failure {
	ending := x.explain(err)
	ending.Silent = !x.heard
	switch {
	case ending.Reason != conn.Died:
	case x.heard:
		ending.Err = fmt.Errorf("net/http: HTTP/1.x transport connection broken: %w", ending.Err)
	case errors.Is(err, errClosedIdle):
		ending.Reason, ending.Stage = conn.Stale, conn.NotSent
	case x.wrote:
		ending.Stage = conn.NotAnswered
	default:
		ending.Stage = conn.NotSent
	}
	if ending.Reason == conn.Died && x.heard && x.in.err == nil {
		ending.Reason = conn.Failed // The socket is well; what it carried is not.
	}
	x.release(ending)
	if x.upload != nil {
		layer.Wait(x.ctx, x.upload.done, uploadEndTimeout) // As with net/http, the body is closed by now if it can be.
	}
	return conn.Failure{Err: ending.Err, Stage: ending.Stage}
}

// explain finds the cause behind a failed read or write, which may be our own Close.
func (x *exchange) explain(err error) conn.Ending {
	if cause := context.Cause(x.ctx); cause != nil {
		return conn.Ending{Reason: conn.Canceled, Err: cause}
	}
	if a := x.conn.aborted.Load(); a != nil {
		return conn.Ending{Reason: a.reason, Err: a.err}
	}
	return conn.Ending{Reason: conn.Died, Err: err}
}

// release ends an exchange that RoundTrip still has in hand.
func (x *exchange) release(ending conn.Ending) {
	x.released = true
	x.stopWatching()
	x.conn.wantHead(false)
	x.in.free()
	if x.upload != nil && ending.Reason != conn.Upgraded {
		x.conn.Close()
		x.upload.stop()
	}
	x.conn.release(ending, x.trace)
}

// release gives the room back. The connection is closed unless it is fit for another request.
func (c *Conn) release(ending conn.Ending, trace *httptrace.ClientTrace) {
	if ending.Reason != conn.Finished {
		if ending.Reason != conn.Unused {
			c.Close()
		}
		_ = c.owner.Release(ending)
		return
	}
	if arrival := c.sock.WatchIdle(); arrival != nil {
		go func() {
			layer.Wait(context.Background(), arrival, surplusTimeout)
			c.putIdle(ending, trace)
		}()
		return
	}
	c.putIdle(ending, trace)
}

func (c *Conn) putIdle(ending conn.Ending, trace *httptrace.ClientTrace) {
	err := c.owner.Release(ending)
	if trace != nil && trace.PutIdleConn != nil {
		trace.PutIdleConn(err)
	}
}
