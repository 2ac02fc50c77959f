// Package exchange sends one request on one connection and reads its response,
// over HTTP/1.1 or HTTP/2. It knows the pool only as a [Slot].
//
// A RoundTrip that returns a response releases its slot exactly once: before it
// returns, or when the body ends. One that fails leaves the slot to its caller.
package exchange

import (
	"net"
	"net/http/httptrace"
	"time"
)

// moment is how long an exchange waits for what should be about to happen, such as the end of its upload.
const moment = 50 * time.Millisecond

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// awaitMoment returns when done is closed, or after a moment.
func awaitMoment(done <-chan struct{}) {
	if !isClosed(done) {
		select {
		case <-done:
		case <-time.After(moment):
		}
	}
}

// A Slot is the pool's side of a connection.
type Slot interface {
	// Release ends one use. It returns nil if the connection was kept.
	Release(Ending) error
	// Changed tells that an HTTP/2 connection has closed, or has room again.
	Changed()
}

// Reason is why a use, or a connection, came to its end.
type Reason uint8

// The reasons. For HTTP/1.1, all but Finished end the connection.
const (
	Finished  Reason = iota
	OneShot          // either side ruled out reuse
	Stale            // the server closed, or sent bytes that nobody asked for
	Failed           // an error of the network or the protocol
	Canceled         // the request ended first
	Abandoned        // the body was closed before its end
	Leaked           // the body became garbage while open
	Upgraded         // the caller owns the connection now
	Expired          // too old
	Evicted          // not needed, or in the way
	Dismissed        // by CloseIdleConnections
)

// Ending is how one use of a connection ended.
type Ending struct {
	Reason      Reason
	ServerLimit time.Duration // see keepalive.ServerLimit
}

// Use describes a connection at the time a request gets it.
type Use struct {
	Reused  bool // it has served a request
	WasIdle bool
	IdleFor time.Duration
	Crowded bool // other requests are on this connection or, for HTTP/1.1, on any other of the pool
}

// Kept reports whether the server had time to give up on the connection.
func (u Use) Kept() bool { return u.Reused || u.WasIdle }

func (u Use) announce(trace *httptrace.ClientTrace, conn net.Conn) {
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: conn, Reused: u.Reused, WasIdle: u.WasIdle, IdleTime: u.IdleFor})
	}
}

// Stage is how far a failed request got.
type Stage uint8

// The stages.
const (
	Final      Stage = iota // another connection would not help
	TurnedAway              // the connection was spent before it took the request
	Refused                 // the server answered REFUSED_STREAM
	Unsent                  // the connection died before anything was written
	Unanswered              // the connection died before any byte of a response
)

// Failure is the outcome of a RoundTrip that returned no response.
type Failure struct {
	Err    error
	Stage  Stage
	Reason Reason
}
