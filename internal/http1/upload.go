package http1

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/wire"
)

const (
	// uploadEndTimeout bounds the wait for an upload's goroutine that has nothing left to wait for.
	uploadEndTimeout = 50 * time.Millisecond
	// An upload's progress shows with each write, and so those are small unless the socket's backlog shows it too.
	smallWrite, largeWrite = 32 << 10, 1 << 20
)

var (
	errUploadStalled = errors.New("http: the server stopped reading the request's body")
	errWithheld      = errors.New("http: the request's body was not asked for")
)

// upload sends a streamed or large body on its own goroutine, so that an early
// answer is seen (RFC 9112, section 9.5).
type upload struct {
	conn     *Conn
	envelope wire.Envelope
	body     *body.Outgoing
	trailer  *http.Header
	trace    *httptrace.ClientTrace
	watch    *conn.UploadWatch
	proceed  chan bool     // nil unless the body waits for 100 Continue
	done     chan struct{} // closed when the goroutine ends
	unread   atomic.Int64  // of the body; 0 from its last write on, and negative while unknown
	piece    int           // the most for one write
	writeErr error         // the socket's; for the goroutine alone

	// Set when the head arrives.
	outlives bool // the upload goes on after the response
	late     bool // it begins only now

	mu        sync.Mutex
	ended     bool
	cut       conn.Ending  // why it ended early; Finished if it did not
	onRelease *conn.Ending // the response has ended, and the room goes back when the upload has too
}

func startUpload(c *Conn, r *conn.Request, envelope wire.Envelope) *upload {
	u := &upload{conn: c, envelope: envelope, body: r.Replay.Stream(), trailer: &r.Trailer, trace: r.Trace, done: make(chan struct{})}
	u.unread.Store(envelope.Length)
	if r.ExpectsContinue() {
		u.proceed = make(chan bool, 1)
	}
	ctx := r.Context()
	u.watch = conn.WatchUpload(ctx, func(reason conn.Reason) { u.abort(reason, cmp.Or(context.Cause(ctx), errUploadStalled)) })
	u.watch.Socket, u.piece = c.sock, smallWrite
	if _, known := c.sock.Backlog(); known {
		u.piece = largeWrite
	}
	go u.run()
	return u
}

func (u *upload) run() {
	defer close(u.done)
	err := errWithheld
	if u.proceed == nil || u.awaitContinue() {
		err = u.sendBody()
	}
	switch {
	case err == errWithheld: //nolint:errorlint // It is never wrapped.
		conn.TraceWrote(u.trace, nil)
	case err != nil && u.writeErr == nil:
		u.conn.abort(conn.Failed, err) // The body is to blame, and the server would wait for the rest.
		conn.TraceWrote(u.trace, err)
	default:
		u.conn.requestWritten(err)
		conn.TraceWrote(u.trace, err)
	}
	u.watch.Stop()
	reason := conn.Finished
	if err != nil {
		reason = conn.Abandoned
	}
	u.end(conn.Ending{Reason: reason})
	u.release()
	_ = u.body.Close()
}

// awaitContinue reports whether to send the body (RFC 9110, section 10.1.1).
func (u *upload) awaitContinue() bool {
	if u.trace != nil && u.trace.Wait100Continue != nil {
		u.trace.Wait100Continue()
	}
	select {
	case proceed := <-u.proceed:
		return proceed
	case <-time.After(u.conn.base.ExpectContinueTimeout):
		return true
	}
}

// invited is called for 100 Continue.
func (u *upload) invited() {
	if u.proceed != nil && u.trace != nil && u.trace.Got100Continue != nil {
		u.trace.Got100Continue()
	}
	u.decide(true)
}

// decide settles whether a waiting body is sent. The first word counts.
func (u *upload) decide(proceed bool) {
	select {
	case u.proceed <- proceed:
	default:
	}
}

// answered is called for the final head. A body that still waits is sent unless
// the connection is closing, as in net/http.
func (u *upload) answered(status int, keepsAlive bool) {
	u.late = u.proceed != nil && u.unread.Load() == u.envelope.Length
	u.outlives = status/100 == 2 || u.late && keepsAlive
	u.decide(keepsAlive)
}

// responseEnded gives the room back with this ending, now or when the upload has ended.
func (u *upload) responseEnded(ending conn.Ending) {
	if u.unread.Load() == 0 || u.late { // The caller's next request should find the connection free.
		layer.Wait(context.Background(), u.done, uploadEndTimeout)
	}
	u.mu.Lock()
	u.onRelease = &ending
	ended := u.ended
	u.mu.Unlock()
	switch {
	case ended:
		u.release()
	case u.outlives:
		u.watch.ResponseEnded()
	default:
		u.abort(conn.Abandoned, errUploadStalled)
	}
}

// abort closes the connection under an upload that has not ended. It does not wait
// for the goroutine, which a Read of the body may hold for ever.
func (u *upload) abort(reason conn.Reason, err error) {
	if u.end(conn.Ending{Reason: reason, Err: err}) {
		u.conn.abort(reason, err)
		u.stop()
		u.release()
	}
}

// stop wakes the goroutine of an upload whose socket has been closed.
func (u *upload) stop() {
	u.decide(false)
	u.body.Interrupt()
}

// end records how the upload ended, and reports whether it is the first to do so.
func (u *upload) end(how conn.Ending) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ended {
		return false
	}
	u.ended, u.cut = true, how
	return true
}

// release is called once the upload has ended. It gives the room back if the response has too.
func (u *upload) release() {
	u.mu.Lock()
	ending, cut := u.onRelease, u.cut
	u.onRelease = nil
	u.mu.Unlock()
	if ending == nil {
		return
	}
	if ending.Reason == conn.Finished && cut.Reason != conn.Finished {
		*ending = cut
	}
	u.conn.release(*ending, u.trace)
}
