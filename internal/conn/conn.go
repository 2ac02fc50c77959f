// Package conn is the contract between the pool and the engines that speak a
// protocol, and the parts that those engines share.
//
// The pool decides who gets which connection. It counts each request that it puts
// on one against [Status.Limit], and the engine gives that room back, exactly once,
// through [Owner.Release]: on success, on failure and in a panic alike.
package conn

import (
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

// A Conn is a connection with the engine that speaks its protocol.
type Conn interface {
	// Status is called under the pool's lock. It must neither block nor call the Owner.
	Status() Status
	// RoundTrip sends r, and may not touch r once it has returned. If it fails, or
	// panics in a trace hook, it has called Release. Otherwise it calls Release when
	// both the response and the upload have ended, which may be before it returns.
	RoundTrip(r *Request, use Use) (*http.Response, Failure)
	// Close fails any requests, and returns once the socket is closed. It may be called
	// twice, and from within a call to the Owner.
	Close()
}

// Status is what a connection can do now.
type Status struct {
	// Limit is how many requests it runs at once, those under way included.
	Limit int
	// Expected, if above Limit, is what Limit will soon be, so that waiting is better than dialing.
	Expected int
	// Draining tells that it takes no new request, now or later.
	Draining bool
	// Closed tells that the socket is closed.
	Closed bool
	// OpenBodies counts the responses that were handed over, and still hold their room.
	OpenBodies int
}

// An Owner is the pool's side of a connection. An engine holds no lock while it calls
// these, and either may call [Conn.Close].
type Owner interface {
	// Release gives back one request's room, and looks at the Status again. It
	// returns nil if the connection was kept.
	Release(Ending) error
	// Changed tells that the Status has changed in some other way.
	Changed()
}

// Ending is how one request's use of a connection ended.
type Ending struct {
	// Reason is why. If the connection is Draining or Closed, it is counted as the reason for that.
	Reason Reason
	// Stage is that of the Failure which RoundTrip is about to return; otherwise Final.
	Stage Stage
	// Silent tells that no byte at all arrived on the connection during a request that failed.
	Silent bool
	// Err is the error that ended a failed or canceled request, or its body.
	Err error
	// StatusCode, if set, is the response's. The pool can then act on it before it gives the room to another.
	StatusCode int
	// ServerLimit is the idle limit that the response set; see keepalive.ServerLimit.
	ServerLimit time.Duration
}

// Reason is why a request's use of a connection, or the connection itself, came to its end.
type Reason uint8

// The reasons.
const (
	Finished  Reason = iota
	Unused           // the request had ended, or was refused, before the connection was touched
	OneShot          // either side ruled out reuse
	Stale            // the server closed or spoiled the connection while it was idle, or asked to end it
	Died             // the connection broke under the request
	Failed           // any other error, such as a reset stream, a malformed response or a bad request body
	Canceled         // the request's context ended first, or ResponseHeaderTimeout passed
	Abandoned        // the body was closed before its end, or the upload was left unfinished
	Leaked           // the body became garbage while open
	Upgraded         // the caller owns the connection now
	Expired          // too old
	Evicted          // not needed, or in the way
	Dismissed        // by CloseIdleConnections
)

// Stage is how far a failed request got.
type Stage uint8

// The stages.
const (
	Final        Stage = iota // another connection would not help
	NotSent                   // nothing of the request was written
	NotProcessed              // the server did not act on the request, and may turn it down again
	NotAnswered               // the connection died before any byte of the response
)

// Failure is the outcome of a RoundTrip that returned no response.
type Failure struct {
	Err   error
	Stage Stage
	// NeedsHTTP1 tells that the server takes this request only over HTTP/1.1. The Stage is NotProcessed or NotAnswered.
	NeedsHTTP1 bool
}

// Use describes a connection at the time a request gets it.
type Use struct {
	Reused  bool // it has served a request
	WasIdle bool
	IdleFor time.Duration
}

// Kept reports whether the server had time to give up on the connection.
func (u Use) Kept() bool { return u.Reused || u.WasIdle }

// Announce calls the GotConn hook.
func (u Use) Announce(trace *httptrace.ClientTrace, c net.Conn) {
	if trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c, Reused: u.Reused, WasIdle: u.WasIdle, IdleTime: u.IdleFor})
	}
}
