package http2

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const (
	expectedStreams = 100  // the least that RFC 9113 recommends
	unstatedStreams = 1000 // for a server that sets no limit

	// zeroLimitPatience is how long a server may allow no streams before its connection is given up.
	zeroLimitPatience = time.Second
	// closeLinger bounds the wait for the last queued frames to leave, from the start of a write that is in their way.
	closeLinger = 50 * time.Millisecond
)

// connection implements [conn.Conn].
type connection struct {
	engine *Engine
	sock   *conn.Socket
	owner  conn.Owner
	opened time.Time

	wakeWriter chan struct{}
	writerDone chan struct{}
	closed     chan struct{} // after the socket

	status     atomic.Pointer[conn.Status] // without OpenBodies; replaced under mu
	openBodies atomic.Int32
	callers    atomic.Int32 // in RoundTrip
	reads      atomic.Int64 // from the socket
	written    atomic.Int64 // bytes, to the socket
	lastRead   atomic.Int64 // by now()
	writeBegan atomic.Int64 // by now(), plus 1; 0 between writes

	mu       sync.Mutex
	writable sync.Cond // the queue or a send window has more room, or a wait for that is over
	streams  map[uint32]*stream
	backedUp int // requests that wait for room in the queue
	nextID   uint32
	out      sendQueue
	encoder  encoder
	health   health

	// From the server's SETTINGS.
	settled       bool
	frameSize     int
	initialWindow int64
	headLimit     int64
	zeroLimit     *time.Timer // runs while the server allows no streams

	sendWindow int64
	recvWindow recvWindow
	roundTrip  time.Duration // until our SETTINGS were acknowledged
	confirming int64         // the offset of the uploadPing that is under way, or 0
	served     bool          // some request got a response
	goAway     *goAway
	err        error // why it was shut down

	// What the Owner has yet to hear of; see unlock.
	ended   []*stream
	changed bool
}

func newConnection(e *Engine, sock *conn.Socket, owner conn.Owner) *connection {
	c := &connection{
		engine: e, sock: sock, owner: owner, opened: time.Now(),
		wakeWriter: make(chan struct{}, 1), writerDone: make(chan struct{}), closed: make(chan struct{}),
		streams: make(map[uint32]*stream), nextID: 1,
		frameSize: initialFrameSize, initialWindow: initialWindow, headLimit: math.MaxInt64,
		sendWindow: initialWindow, recvWindow: recvWindow{size: e.connWindow, available: e.connWindow, shared: true},
	}
	c.writable.L = &c.mu
	c.status.Store(&conn.Status{Limit: 1, Expected: expectedStreams})
	c.encoder.init(e.encoderTable)
	c.out.init()

	c.mu.Lock()
	defer c.unlock()
	_, _ = c.out.Write([]byte(http2.ClientPreface))
	_ = c.out.framer.WriteSettings(
		http2.Setting{ID: http2.SettingEnablePush, Val: 0},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(e.streamWindow)},
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: uint32(e.frameSize)},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: uint32(e.headLimit)},
		http2.Setting{ID: http2.SettingHeaderTableSize, Val: uint32(e.decoderTable)},
	)
	c.out.windowUpdate(0, e.connWindow-initialWindow)
	if e.pingAlways {
		c.startHealthTimer()
	}
	return c
}

// now is the connection's age.
func (c *connection) now() time.Duration { return time.Since(c.opened) }

// Status implements [conn.Conn].
func (c *connection) Status() conn.Status {
	status := *c.status.Load()
	status.OpenBodies = int(c.openBodies.Load())
	return status
}

// unlock releases c.mu, and then does what was put off under it: it wakes the
// writer for new frames, and tells the Owner of ended streams and a new Status.
func (c *connection) unlock() {
	c.flush()
	ended, changed := c.ended, c.changed
	c.ended, c.changed = nil, false
	c.mu.Unlock()
	c.report(ended, changed)
}

func (c *connection) report(ended []*stream, changed bool) {
	for _, s := range ended {
		_ = c.owner.Release(s.ending)
		s.releasing.Done()
	}
	if changed {
		c.owner.Changed()
	}
}

// updateStatus needs c.mu.
func (c *connection) updateStatus(change func(*conn.Status)) {
	old := c.status.Load()
	status := *old
	change(&status)
	if status != *old {
		c.status.Store(&status)
		c.changed = true
	}
}

// drain refuses further requests. It needs c.mu.
func (c *connection) drain() {
	c.updateStatus(func(s *conn.Status) { s.Draining = true })
	c.writable.Broadcast()
}

// setLimit applies MAX_CONCURRENT_STREAMS. It needs c.mu.
func (c *connection) setLimit(limit int) {
	c.updateStatus(func(s *conn.Status) { s.Limit, s.Expected = limit, max(limit, 1) })
	switch {
	case limit > 0:
		stopTimer(c.zeroLimit)
		c.zeroLimit = nil
	case c.zeroLimit == nil:
		c.zeroLimit = time.AfterFunc(zeroLimitPatience, func() {
			c.mu.Lock()
			defer c.unlock()
			if c.status.Load().Limit == 0 {
				c.drain()
			}
		})
	}
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}

// Close implements [conn.Conn].
func (c *connection) Close() { c.shutDown(errClosed) }

// shutDown fails every stream with cause, and returns once the socket is closed.
func (c *connection) shutDown(cause error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		<-c.closed
		return
	}
	linger := c.failStreams(cause)
	stopTimer(c.zeroLimit)
	stopTimer(c.health.timer)
	c.drain()
	// The Owner may answer by calling Close, so it hears nothing until the socket is closed.
	ended := c.ended
	c.ended, c.changed = nil, false
	c.mu.Unlock()

	layer.Signal(c.wakeWriter)
	if linger {
		layer.Wait(context.Background(), c.writerDone, closeLinger-c.writingFor())
	}
	_ = c.sock.Close()
	c.mu.Lock()
	c.updateStatus(func(s *conn.Status) { s.Closed = true })
	c.changed = false
	c.mu.Unlock()
	close(c.closed)
	c.report(ended, true)
}

// failStreams sets c.err, and reports whether any queued frames are still worth sending.
func (c *connection) failStreams(cause error) (linger bool) {
	code, violated := errors.AsType[http2.ConnectionError](cause)
	c.err = cause
	if !violated {
		c.err = c.lossError(cause)
	}
	orderly := errors.Is(cause, errClosed) && len(c.streams) == 0
	if !orderly {
		c.out.discard()
	}
	for _, s := range c.streams {
		switch {
		case s.queuedAt >= c.out.taken:
			s.close(conn.Ending{Reason: conn.Died, Stage: c.unsentStage(), Err: c.err})
		case violated:
			s.close(conn.Ending{Reason: conn.Failed, Err: c.err})
		default:
			s.needsHTTP1 = c.goAway != nil && c.goAway.code == http2.ErrCodeHTTP11Required
			s.close(conn.Ending{Reason: conn.Died, Stage: s.lostStage(), Err: c.err})
		}
	}
	if violated {
		_ = c.out.framer.WriteGoAway(0, http2.ErrCode(code), nil)
	}
	return violated || orderly && c.out.busy
}

// lossError is what requests are told of a connection that broke with err.
func (c *connection) lossError(err error) error {
	switch {
	case c.goAway != nil:
		err = c.goAway.hangUp()
	case err == io.EOF:
		err = io.ErrUnexpectedEOF
	}
	if fault.Network(err) {
		return err
	}
	return fault.Transient(err)
}

// unsentStage is the Stage of a request that came too late for this connection. If that has
// served nobody, the next may be no better: the resend must be counted, or would be of no use.
func (c *connection) unsentStage() conn.Stage {
	switch {
	case c.served:
		return conn.NotSent
	case c.err != nil && !fault.Network(c.err):
		return conn.Final
	}
	return conn.NotProcessed
}
