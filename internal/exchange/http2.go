package exchange

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/replay"
	"github.com/steady/steady/internal/socket"
)

// A silent connection is pinged after healthInterval, and given up after as long again.
const healthInterval = 15 * time.Second

// HTTP2 is a connection that many requests share. The framing is net/http's.
type HTTP2 struct {
	link   *watchedConn
	client *http.ClientConn
	slot   Slot

	wanted     atomic.Bool // a Reserve failed, so the pool wants to hear of room
	cutShort   atomic.Bool // the last stream to end did not end well
	openBodies atomic.Int32
}

// NewHTTP2 takes over sock, whose peer speaks HTTP/2, and closes it on failure.
func NewHTTP2(sock *socket.Conn, base *http.Transport, slot Slot) (*HTTP2, error) {
	c := &HTTP2{link: watchConn(sock, slot), slot: slot}
	// Any TLS lies below the watched connection, so to net/http this is HTTP/2
	// with prior knowledge. A request's :scheme still comes from its URL.
	client, err := framingFor(base, c.link).NewClientConn(context.Background(), "http", "pooled:80")
	if err != nil {
		_ = c.link.Close()
		return nil, err
	}
	c.client = client
	c.link.out.enabled.Store(base.HTTP2 == nil || base.HTTP2.WriteByteTimeout <= 0) // A write that is put off would escape that.
	client.SetStateHook(func(*http.ClientConn) {
		if c.wanted.Swap(false) {
			go slot.Changed() // The hook may run under the pool's lock.
		}
	})
	return c, nil
}

// framingFor builds its transport afresh: a clone of base could carry a proxy,
// an idle timeout or another HTTP/2 implementation.
func framingFor(base *http.Transport, conn net.Conn) *http.Transport {
	var config http.HTTP2Config
	if base.HTTP2 != nil {
		config = *base.HTTP2
	}
	config.SendPingTimeout = cmp.Or(config.SendPingTimeout, healthInterval)
	config.PingTimeout = cmp.Or(config.PingTimeout, healthInterval)
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		Protocols:              &protocols,
		HTTP2:                  &config,
		DisableCompression:     base.DisableCompression,
		ResponseHeaderTimeout:  base.ResponseHeaderTimeout,
		ExpectContinueTimeout:  base.ExpectContinueTimeout,
		MaxResponseHeaderBytes: max(base.MaxResponseHeaderBytes, 0),
	}
}

// Settled is closed once the server's SETTINGS are in force, or the connection has closed.
func (c *HTTP2) Settled() <-chan struct{} { return c.link.settled }

// Shareable reports whether the connection has settled. A second reservation before then can deadlock.
func (c *HTTP2) Shareable() bool { return isClosed(c.link.settled) }

// Reserve claims a stream for one RoundTrip or Unreserve. After a failure,
// Slot.Changed tells when to try again.
func (c *HTTP2) Reserve() bool {
	wasWanted := c.wanted.Swap(true)
	if c.client.Reserve() != nil {
		return false
	}
	if !wasWanted {
		c.wanted.Store(false)
	}
	return true
}

// Unreserve gives back a stream that was not used.
func (c *HTTP2) Unreserve() { c.client.Release() }

// Spent reports whether a connection that nobody is using will take no request:
// it got a GOAWAY, or is full of resets that the server has not confirmed.
// Otherwise a failed Reserve only means that a stream is still winding down.
func (c *HTTP2) Spent() bool {
	return (c.client.InFlight() == 0 || c.cutShort.Load()) && !c.HasRoom()
}

// HasRoom reports whether the connection would take another request now.
func (c *HTTP2) HasRoom() bool { return c.client.Available() > 0 }

// Closed reports whether the socket is closed.
func (c *HTTP2) Closed() bool { return isClosed(c.link.closed) }

// Close fails any streams, and returns once the socket is closed.
func (c *HTTP2) Close() { _ = c.client.Close() }

// OpenBodies counts the response bodies that hold a stream.
func (c *HTTP2) OpenBodies() int { return int(c.openBodies.Load()) }

// RoundTrip sends r on a reserved stream.
func (c *HTTP2) RoundTrip(r *Request, use Use) (*http.Response, Failure) {
	c.announce(r, use)
	r.decode()
	c.link.out.crowded.Store(use.Crowded)
	out, loan := r.Request, r.lend()
	if loan != nil || r.Close {
		// The pool retires the connection of a one-shot request. net/http would also turn away streams that are reserved.
		if out = new(*r.Request); loan != nil {
			out.Body = loan
		}
		out.Close = false
	}
	inner, err := c.client.RoundTrip(out)
	if err != nil {
		c.cutShort.Store(true)
		return nil, c.failure(r, err)
	}
	// net/http keeps pointing to its Response while the stream is open, so the caller gets another.
	resp := new(*inner)
	resp.Request, resp.TLS = r.Request, c.link.sock.TLS
	if r.answered = true; endedWithHead(inner) {
		c.release(Finished, loan)
	} else {
		resp.Body = guard(resp, newHTTP2Stream(c, r.Request, inner, loan))
	}
	return resp, Failure{}
}

// announce gives the stream back if the hook panics.
func (c *HTTP2) announce(r *Request, use Use) {
	if r.Trace == nil {
		return
	}
	returned := false
	defer func() {
		if !returned {
			c.Unreserve()
		}
	}()
	use.announce(r.Trace, c.link.sock.Public())
	returned = true
}

// release ends a stream's use of the slot. An upload that outlasts the response by a moment is ended.
func (c *HTTP2) release(reason Reason, upload *replay.Loan) {
	if uploading(upload) {
		time.AfterFunc(moment, func() {
			if uploading(upload) {
				c.cutShort.Store(true)
				go c.slot.Changed()
				_ = upload.Close()
			}
		})
	}
	c.cutShort.Store(reason != Finished)
	_ = c.slot.Release(Ending{Reason: reason})
}

func (c *HTTP2) failure(r *Request, err error) Failure {
	if cause := abort.Cause(r.Request); cause != nil { // net/http drops the cause.
		return Failure{Err: cause, Reason: Canceled}
	}
	failure := Failure{Err: err, Reason: Failed}
	switch {
	case fault.Unsent(err) && !fault.RefusedStream(err),
		strings.HasPrefix(err.Error(), "http2: Transport received Server's graceful shutdown GOAWAY"),
		strings.HasPrefix(err.Error(), "http2: client conn not usable"):
		failure.Stage = TurnedAway
	case fault.RefusedStream(err):
		failure.Stage = Refused
	case c.client.Err() != nil && fault.Network(err):
		failure.Stage = Unanswered
	}
	return failure
}

func uploading(upload *replay.Loan) bool { return upload != nil && !isClosed(upload.Quiet()) }
