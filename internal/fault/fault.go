// Package fault tells what a failed attempt means for the request: whether the
// network was to blame, and whether the server can have acted on it. It reads
// the errors of both the pool and net/http.
package fault

import (
	"context"
	"errors"
	"net"
	"net/url"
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

// mark adds a meaning to an error, and leaves its message and its Timeout alone.
type mark struct{ error }

func (e mark) Unwrap() error { return e.error }

func (e mark) Timeout() bool {
	cause, ok := errors.AsType[net.Error](e.error)
	return ok && cause.Timeout()
}

// unsent marks a failure that came before the server could act on the request.
type unsent struct{ mark }

func (e unsent) Temporary() bool { return e.Timeout() }

// MarkUnsent records that the request never left. An error that says so itself,
// or that no retry can mend, stays bare: programs assert those types.
func MarkUnsent(err error) error {
	if Unsent(err) || rejectedTLS(err) {
		return err
	}
	return unsent{mark{err}}
}

// foreign marks an error that says nothing about this request's connection.
type foreign struct{ mark }

// FromBody keeps an error from a request's body, which may itself come from a
// failed dial, from being taken for proof that the request never left.
func FromBody(err error) error {
	if Unsent(err) {
		return foreign{mark{err}}
	}
	return err
}

// Final marks err as [ErrFinal].
func Final(err error) error { return final{mark{err}} }

type final struct{ mark }

func (final) Is(target error) bool { return target == ErrFinal }

// Transient marks err as a failure of the connection, for [Network].
func Transient(err error) error { return transient{mark{err}} }

type transient struct{ mark }

// MarkRerouted records that the next attempt will go to another address.
func MarkRerouted(err error) error { return rerouted{mark{err}} }

type rerouted struct{ mark }

// Rerouted reports whether err has passed through [MarkRerouted].
func Rerouted(err error) bool { return has[rerouted](err) }

// UnmarkRerouted undoes [MarkRerouted], within an http.Client's error too: programs assert the types behind it.
func UnmarkRerouted(err error) error {
	switch err := err.(type) { //nolint:errorlint // Only the outermost error can be replaced.
	case rerouted:
		return err.error
	case *url.Error:
		if Rerouted(err) {
			return &url.Error{Op: err.Op, URL: err.URL, Err: UnmarkRerouted(err.Err)}
		}
	}
	return err
}
