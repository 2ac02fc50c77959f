package fault

import (
	"errors"
	"fmt"
	"io"
)

// The causes with which a layer ends an attempt that the caller still wants.
const (
	ErrAttemptTimeout = Timeout("retry: AttemptTimeout exceeded: timeout awaiting response headers")
	ErrStalled        = Timeout("stalled: no byte arrived within StallTimeout")
)

// ErrOvertaken is the cause of an attempt whose hedge answered first.
var ErrOvertaken = errors.New("retry: a hedge answered first")

// ErrNoCloseNotify is pool.ErrNoCloseNotify.
var ErrNoCloseNotify = fmt.Errorf("%w: the body has no length and its TLS connection ended without close_notify, "+
	"so it may be cut short; pool.Transport.AllowMissingCloseNotify accepts that", io.ErrUnexpectedEOF)

// ErrBodyTooLarge is capped.ErrBodyTooLarge.
var ErrBodyTooLarge = errors.New("response body exceeds cap")

// BodyTooLarge returns [ErrBodyTooLarge] with the limit in its text.
func BodyTooLarge(limit int64) error { return fmt.Errorf("%w of %d bytes", ErrBodyTooLarge, limit) }

// TooSlow reports whether cause, with which a request's context ended, is a limit
// of this library that the server failed to meet, and not the caller's leaving.
func TooSlow(cause error) bool {
	_, ours := errors.AsType[Timeout](cause)
	return ours || errors.Is(cause, ErrOvertaken)
}
