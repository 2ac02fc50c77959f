package http2

import (
	"errors"
	"fmt"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/fault"
)

// These keep net/http's phrases, which programs match on.
var (
	errClosed      = fault.Transient(errors.New("http2: client conn is closed"))
	errUnusable    = fault.Transient(errors.New("http2: client conn not usable"))
	errPingTimeout = fault.Transient(errors.New("http2: client connection lost"))

	errFromPeer        = errors.New("received from peer")
	errRequestTooLarge = errors.New("http2: request header list larger than peer's advertised limit")
	errHeadTooLarge    = errors.New("http2: response header list larger than advertised limit")
	errInterimTooLarge = errors.New("http2: 1xx informational responses: header list too large")
	errBodyTooLong     = errors.New("net/http: server replied with more than declared Content-Length; truncated")
	errUploadStopped   = errors.New("http2: aborting request body write")
)

var (
	errHookPanicked  = errors.New("http2: a trace hook panicked")
	errUploadStalled = errors.New("http2: the upload made no progress after the response")
)

// violation is a fault of the server's that ends the connection (RFC 9113, section 5.4.1).
func violation(code http2.ErrCode, what string) error {
	return fmt.Errorf("http2: %w: %s", http2.ConnectionError(code), what)
}

// goAway is what the server said in its GOAWAY frames.
type goAway struct {
	last  uint32
	code  http2.ErrCode
	debug string
}

// refusal is the error of a request that the server will not process.
func (g *goAway) refusal() error {
	if g.code == http2.ErrCodeNo {
		return fault.Transient(errors.New("http2: Transport received Server's graceful shutdown GOAWAY"))
	}
	return fault.Transient(fmt.Errorf("http2: Transport received GOAWAY from server ErrCode:%v, debug=%q", g.code, g.debug))
}

// hangUp is the error of a request that the server may have processed.
func (g *goAway) hangUp() error {
	return fmt.Errorf("http2: server sent GOAWAY and closed the connection; LastStreamID=%v, ErrCode=%v, debug=%q",
		g.last, g.code, g.debug)
}
