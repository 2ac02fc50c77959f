package http2

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/steady/steady/internal/conn"
)

// largestInlineBody is the most that a caller queues together with its head.
const largestInlineBody = 64 << 10

// exchange is the part of a request that only the goroutine in RoundTrip sees. Every trace
// hook but a streamed body's WroteRequest runs there, so that none can hold up the reader.
type exchange struct {
	*stream
	r      *conn.Request
	ctx    context.Context
	length int64 // of the request's body; negative if unknown

	withheld bool        // the body waits for 100 Continue
	timer    *time.Timer // for that wait, and then for the head
	heard    bool        // GotFirstResponseByte is done
}

// RoundTrip implements [conn.Conn].
func (c *connection) RoundTrip(r *conn.Request, use conn.Use) (resp *http.Response, failure conn.Failure) {
	s := &stream{
		c: c, wake: make(chan struct{}, 1), method: r.Method, reads: c.reads.Load(),
		traced: r.Trace != nil && r.Trace.Got1xxResponse != nil,
	}
	x := exchange{stream: s, r: r, ctx: r.Context(), length: bodyLength(r)}
	c.callers.Add(1)
	panicked := true
	defer func() {
		c.callers.Add(-1)
		stopTimer(x.timer)
		if panicked {
			x.fail(conn.Failed, errHookPanicked)
		}
		if resp == nil {
			failure = x.giveUp()
		}
	}()
	use.Announce(r.Trace, c.sock.Public())
	if x.send() && x.awaitHead() {
		resp = s.handOver(r)
	}
	panicked = false
	return resp, failure
}

func bodyLength(r *conn.Request) int64 {
	switch {
	case r.Replay.Empty():
		return 0
	case r.ContentLength > 0:
		return r.ContentLength
	}
	return -1
}

// fail decides how RoundTrip fails, even if the stream has ended in some other way meanwhile.
func (x *exchange) fail(reason conn.Reason, err error) {
	x.c.mu.Lock()
	defer x.c.unlock()
	x.cancel(reason, err)
	x.ending = conn.Ending{Reason: reason, Err: err, Silent: x.ending.Silent}
}

// giveUp releases a closed stream that brought no response.
func (x *exchange) giveUp() conn.Failure {
	_ = x.c.owner.Release(x.ending)
	stage := x.ending.Stage
	return conn.Failure{Err: x.ending.Err, Stage: stage, NeedsHTTP1: x.needsHTTP1 && (stage == conn.NotProcessed || stage == conn.NotAnswered)}
}

// send queues the head, and sees to the body.
func (x *exchange) send() bool {
	c, r := x.c, x.r
	to, err := targetOf(r.Request)
	if err != nil {
		x.fail(conn.Unused, err)
		return false
	}
	x.withheld = x.length != 0 && c.engine.continueTimeout > 0 && r.ExpectsContinue()

	c.mu.Lock()
	var fields []hpack.HeaderField
	if x.admit() {
		fields = x.open(to)
	}
	opened, sent := x.id != 0, x.sentEnd
	c.unlock()
	if !opened {
		return false
	}

	traceHead(r.Trace, fields)
	switch {
	case sent:
		conn.TraceWrote(r.Trace, nil)
		x.startHeadTimer()
	case x.withheld:
		if r.Trace != nil && r.Trace.Wait100Continue != nil {
			r.Trace.Wait100Continue()
		}
		x.timer = time.NewTimer(c.engine.continueTimeout)
	default:
		x.startUpload()
	}
	return true
}

// admit waits until the queue has room for a head. It closes the stream if that cannot be opened. It needs c.mu.
func (x *exchange) admit() bool {
	c := x.c
	reason := conn.Unused
	if x.mustWait() {
		reason = conn.Canceled
		x.awaitQueue()
	}
	switch status := c.status.Load(); {
	case x.ctx.Err() != nil:
		x.close(conn.Ending{Reason: reason, Stage: conn.NotSent, Err: context.Cause(x.ctx)})
	case c.goAway != nil:
		x.turnAway(c.unsentStage())
	case c.err != nil:
		x.close(conn.Ending{Reason: conn.Stale, Stage: c.unsentStage(), Err: c.err})
	case status.Draining || len(c.streams) >= status.Limit:
		x.close(conn.Ending{Reason: conn.Unused, Stage: conn.NotSent, Err: errUnusable})
	}
	return !x.closed
}

func (x *exchange) mustWait() bool {
	return len(x.c.out.frames) >= headBacklog && !x.c.status.Load().Draining && x.ctx.Err() == nil
}

func (x *exchange) awaitQueue() {
	c := x.c
	stop := context.AfterFunc(x.ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writable.Broadcast()
	})
	defer stop()
	c.watchHealth()
	c.backedUp++
	for x.mustWait() {
		c.writable.Wait()
	}
	c.backedUp--
}

// open gives the stream its id, and queues its head, with the body if that is small and at
// hand. It returns the head's fields if a hook wants them. It needs c.mu.
func (x *exchange) open(to target) (fields []hpack.HeaderField) {
	c, r := x.c, x.r
	defer c.encoder.reset()
	c.encoder.listHead(r, to, x.length)
	if c.encoder.size > c.headLimit {
		x.close(conn.Ending{Reason: conn.Unused, Err: errRequestTooLarge})
		return nil
	}
	if r.Trace != nil && r.Trace.WroteHeaderField != nil {
		fields = slices.Clone(c.encoder.fields)
	}

	c.watchHealth()
	x.id, x.queuedAt = c.nextID, c.out.end()
	x.sendWindow = c.initialWindow
	x.recvWindow = recvWindow{size: c.engine.streamWindow, available: c.engine.streamWindow}
	c.streams[x.id] = x.stream
	c.nextID += 2
	if c.nextID > lastStreamID {
		c.drain()
	}

	x.sentEnd = x.length == 0 && len(r.Trailer) == 0
	c.out.headers(x.id, c.encoder.encode(), c.frameSize, x.sentEnd)
	size, inMemory := r.Replay.InMemory()
	inline := inMemory && (x.length < 0 || x.length == int64(size)) && !x.withheld && len(r.Trailer) == 0
	if inline && size <= x.sendable(largestInlineBody) {
		c.out.beginFrame(http2.FrameData, http2.FlagDataEndStream, x.id, size)
		c.out.frames = r.Replay.AppendTo(c.out.frames)
		x.spend(size)
		x.sentEnd = true
	}
	return fields
}

func traceHead(trace *httptrace.ClientTrace, fields []hpack.HeaderField) {
	for _, f := range fields {
		trace.WroteHeaderField(f.Name, []string{f.Value})
	}
	if trace != nil && trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
}

// startHeadTimer applies ResponseHeaderTimeout, once the request is complete.
func (x *exchange) startHeadTimer() {
	if limit := x.c.engine.headTimeout; limit > 0 && x.timer == nil {
		x.timer = time.NewTimer(limit)
	}
}

// proceed sends a body that was withheld.
func (x *exchange) proceed() {
	if x.withheld {
		x.timer.Stop()
		x.withheld, x.timer = false, nil
		x.startUpload()
	}
}

// awaitHead reports whether the final head has arrived.
func (x *exchange) awaitHead() bool {
	for {
		var timeout <-chan time.Time
		if x.timer != nil {
			timeout = x.timer.C
		}
		expired := false
		select {
		case <-x.wake:
		case <-timeout:
			expired = true
		case <-x.ctx.Done():
			x.fail(conn.Canceled, context.Cause(x.ctx))
			return false
		}

		x.c.mu.Lock()
		interim, answered, final, closed, sent := x.interim, x.answered, x.head.status != 0, x.closed, x.sentEnd
		refused := x.refusesUpload()
		x.interim = nil
		if x.traced {
			x.interimSize = 0
		}
		x.c.mu.Unlock()

		if answered && !x.noteAnswers(interim) {
			return false
		}
		switch {
		case x.withheld && (closed || refused):
			conn.TraceWrote(x.r.Trace, errUploadStopped)
			return final
		case final || closed:
			x.proceed()
			return final
		case expired && !sent:
			x.proceed()
		case expired:
			x.fail(conn.Canceled, conn.ErrHeadTimeout)
			return false
		case sent:
			x.startHeadTimer()
		}
	}
}

// noteAnswers acts on what has come before the final head. It reports false if a hook ends the request.
func (x *exchange) noteAnswers(interim []head) bool {
	trace := x.r.Trace
	if !x.heard && trace != nil && trace.GotFirstResponseByte != nil {
		x.heard = true
		trace.GotFirstResponseByte()
	}
	for _, h := range interim {
		if x.traced {
			if err := trace.Got1xxResponse(h.status, textproto.MIMEHeader(h.header)); err != nil {
				x.fail(conn.Failed, err)
				return false
			}
		}
		if h.status == http.StatusContinue {
			if trace != nil && trace.Got100Continue != nil {
				trace.Got100Continue()
			}
			x.proceed()
		}
	}
	return true
}
