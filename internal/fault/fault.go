// Package fault tells what a failed attempt means for the request: whether the
// network was to blame, and whether the server can have acted on it. It reads
// the errors of both the pool and net/http.
package fault

import (
	"context"
	"errors"
	"net"
)

// ErrFinal matches, through errors.Is, a failure that looks like the network's
// but that another attempt would only make worse.
var ErrFinal = errors.New("not worth another attempt")

// Timeout is an error that reports a timeout in the ways that net/http's do.
type Timeout string

func (e Timeout) Error() string { return string(e) }

// Timeout implements [net.Error].
func (Timeout) Timeout() bool { return true }

// Temporary implements [net.Error].
func (Timeout) Temporary() bool { return true }

// Is matches [context.DeadlineExceeded].
func (Timeout) Is(target error) bool { return target == context.DeadlineExceeded }

// unsent marks a failure that came before the server could act on the request.
type unsent struct{ error }

func (e unsent) Unwrap() error { return e.error }

func (e unsent) Timeout() bool {
	cause, ok := errors.AsType[net.Error](e.error)
	return ok && cause.Timeout()
}

func (e unsent) Temporary() bool { return e.Timeout() }

// MarkUnsent records that the request never left. An error that says so itself,
// or that no retry can mend, stays bare: programs assert those types.
func MarkUnsent(err error) error {
	if Unsent(err) || rejectedTLS(err) {
		return err
	}
	return unsent{err}
}

// foreign marks an error that says nothing about this request's connection.
type foreign struct{ error }

func (e foreign) Unwrap() error { return e.error }

// FromBody keeps an error from a request's body, which may itself come from a
// failed dial, from being taken for proof that the request never left.
func FromBody(err error) error {
	if Unsent(err) {
		return foreign{err}
	}
	return err
}

// Final marks err as [ErrFinal], and leaves its message alone.
func Final(err error) error { return final{err} }

type final struct{ error }

func (e final) Unwrap() error { return e.error }

func (final) Is(target error) bool { return target == ErrFinal }

// Transient marks err as a failure of the connection, for [Network], and leaves its message alone.
func Transient(err error) error { return transient{err} }

type transient struct{ error }

func (e transient) Unwrap() error { return e.error }
