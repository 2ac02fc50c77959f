package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
)

// ErrNoCloseNotify follows the last byte of a body that has no length, if its TLS connection
// ended without the close_notify alert: the body may have been cut short. It also
// matches io.ErrUnexpectedEOF. See [Transport.AllowMissingCloseNotify].
var ErrNoCloseNotify = fault.ErrNoCloseNotify

// WaitError reports a request that ended, or reached MaxWait, while its origin had
// no free connection. Nothing was sent. Its message says what held the connections.
type WaitError struct {
	Origin string // "scheme://host:port"
	Limit  int    // MaxConnections
	Waited time.Duration
	Err    error // the context's cause; context.DeadlineExceeded after MaxWait

	contextErr error
	holders    holders
}

func (e *WaitError) Error() string {
	held := e.holders.String()
	if held != "" {
		held = " (" + held + ")"
	}
	return fmt.Sprintf("pool: all %d connections to %s were still in use after %v%s: %v",
		e.Limit, e.Origin, e.Waited.Round(time.Millisecond), held, e.Err)
}

// Unwrap returns e.Err.
func (e *WaitError) Unwrap() error { return e.Err }

// Is also matches the context's own error, where its cause is another.
func (e *WaitError) Is(target error) bool {
	return target == fault.ErrFinal || e.contextErr != nil && target == e.contextErr
}

// Timeout reports whether time ran out, for [net.Error].
func (e *WaitError) Timeout() bool {
	return errors.Is(e, context.DeadlineExceeded)
}

// Temporary is the same as Timeout, for [net.Error].
func (e *WaitError) Temporary() bool { return e.Timeout() }

// holders counts an origin's slots by what holds them.
type holders struct{ dials, bodies, draining, requests int }

func (p *originPool) holders() (h holders) {
	for n := p.conns.front; n != nil; n = n.next {
		switch c := n.item; {
		case c.detached:
		case c.dial != nil:
			h.dials++
		case c.state != serving && c.reason != conn.OneShot:
			h.draining++
		case c.engine.Status().OpenBodies > 0:
			h.bodies++
		default:
			h.requests++
		}
	}
	return h
}

func (h holders) String() string {
	var parts []string
	add := func(count int, what string) {
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", what))
		}
	}
	add(h.dials, "still dialing")
	add(h.bodies, "with an open response body")
	add(h.draining, "draining")
	add(h.requests, "waiting for the server")
	return strings.Join(parts, ", ")
}
