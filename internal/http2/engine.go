// Package http2 is the client side of HTTP/2 (RFC 9113), as an engine behind [conn.Conn].
//
// A connection has one goroutine that reads and one that writes. Nothing else touches
// the socket: callers and the reader only append frames to a bounded queue. A request
// has a goroutine of its own only while its body is streamed.
//
// One mutex guards a connection and all its streams. It is never held during I/O, a
// trace hook, a call into a request's body or a call to the Owner.
package http2

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/wire"
)

// The protocol's own figures (RFC 9113, sections 4.1, 5.1.1 and 6.5.2).
const (
	frameHeaderSize  = 9
	initialFrameSize = 1 << 14
	largestFrameSize = 1<<24 - 1
	initialTableSize = 4096
	initialWindow    = 1<<16 - 1
	largestWindow    = math.MaxInt32
	lastStreamID     = math.MaxInt32
	fieldOverhead    = 32
)

// Our defaults. docs/http2.md explains them.
const (
	defaultFrameSize    = 64 << 10
	defaultConnWindow   = 1 << 30
	defaultStreamWindow = 4 << 20
	grownStreamWindow   = 32 << 20
	growthFactor        = 4
	growthBudget        = 128 << 20
	defaultPingAfter    = 15 * time.Second
	defaultPingTimeout  = 15 * time.Second
)

// An Engine opens the HTTP/2 connections of one pool.
type Engine struct {
	config
	growth atomic.Int64 // by how much all stream windows together have grown
}

// config is what a base transport says about HTTP/2, with the defaults filled in.
type config struct {
	frameSize                  int
	decoderTable, encoderTable int
	connWindow                 int
	streamWindow               int
	maxStreamWindow            int
	headLimit                  int64
	pingAlways                 bool // also when idle, and however little the server says
	pingAfter, pingTimeout     time.Duration
	writeTimeout               time.Duration
	headTimeout                time.Duration
	continueTimeout            time.Duration
	countError                 func(string)
}

// NewEngine reads its settings from base, once.
func NewEngine(base *http.Transport) *Engine {
	set := cmp.Or(base.HTTP2, new(http.HTTP2Config))
	const largestTable = 4 << 20
	c := config{
		frameSize:    within(set.MaxReadFrameSize, initialFrameSize, largestFrameSize, defaultFrameSize),
		decoderTable: within(set.MaxDecoderHeaderTableSize, 1, largestTable, initialTableSize),
		encoderTable: within(set.MaxEncoderHeaderTableSize, 1, largestTable, initialTableSize),
		connWindow:   within(set.MaxReceiveBufferPerConnection, initialWindow, largestWindow, defaultConnWindow),
		// As in net/http, a limit that was meant for HTTP/1.1 allows for the overhead of ten fields.
		headLimit:       min(wire.HeadLimit(base.MaxResponseHeaderBytes), math.MaxInt32) + 10*fieldOverhead,
		pingAlways:      set.SendPingTimeout > 0,
		pingAfter:       cmp.Or(max(set.SendPingTimeout, 0), defaultPingAfter),
		pingTimeout:     cmp.Or(max(set.PingTimeout, 0), defaultPingTimeout),
		writeTimeout:    set.WriteByteTimeout,
		headTimeout:     base.ResponseHeaderTimeout,
		continueTimeout: base.ExpectContinueTimeout,
		countError:      set.CountError,
	}
	// Unless told to, no stream may take all of its connection's window.
	c.streamWindow = within(set.MaxReceiveBufferPerStream, 1, largestWindow, min(defaultStreamWindow, c.connWindow/2))
	c.maxStreamWindow = within(set.MaxReceiveBufferPerStream, 1, largestWindow, min(grownStreamWindow, c.connWindow/2))
	return &Engine{config: c}
}

func within(value, least, most, otherwise int) int {
	if value < least || value > most {
		return otherwise
	}
	return value
}

// Open takes over sock, whose peer speaks HTTP/2. It writes the preface, as the last step of the
// dial that ctx belongs to, but does not wait for the server's. owner may be called before it returns.
func (e *Engine) Open(ctx context.Context, sock *conn.Socket, owner conn.Owner) (conn.Conn, error) {
	c := newConnection(e, sock, owner)
	go newReader(c).loop()
	stop := context.AfterFunc(ctx, c.Close)
	_, err := c.writeBatch()
	stop()
	if err != nil {
		c.writerEnded(err)
		return nil, cmp.Or(context.Cause(ctx), c.err)
	}
	go c.writeLoop()
	return c, nil
}

// reserveGrowth takes up to n bytes from the budget, and returns how many.
func (e *Engine) reserveGrowth(n int) int {
	for {
		used := e.growth.Load()
		granted := min(int64(n), growthBudget-used)
		if e.growth.CompareAndSwap(used, used+granted) {
			return int(granted)
		}
	}
}

// count reports an error to Base.HTTP2.CountError.
func (e *Engine) count(kind string) {
	if e.countError != nil {
		e.countError(kind)
	}
}
