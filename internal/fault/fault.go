// Package fault tells what a failed attempt means for the request: whether the
// network was to blame, and whether the server can have acted on it. It reads
// the errors of both the pool and net/http.
package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/url"
	"strings"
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

func isForeign(err error) bool {
	_, ok := errors.AsType[foreign](err)
	return ok
}

// Final marks err as [ErrFinal], and leaves its message alone.
func Final(err error) error { return final{err} }

type final struct{ error }

func (e final) Unwrap() error { return e.error }

func (final) Is(target error) bool { return target == ErrFinal }

// Unsent reports whether err proves that the server did not act on the
// request, because it never left or was refused.
func Unsent(err error) bool {
	if err == nil || isForeign(err) {
		return false
	}
	if _, ok := errors.AsType[unsent](err); ok {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return true
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return true
	}
	return RefusedStream(err) || Shunned(err) || says(err, "net/http: TLS handshake timeout")
}

// Network reports whether err is a failure of the network or of the connection,
// which another attempt may not meet. The caller rules out its own cancellation.
func Network(err error) bool {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return Network(wrapper.Err) // A *url.Error passes for a net.Error whatever it holds.
	}
	if err == nil || errors.Is(err, ErrFinal) || errors.Is(err, context.Canceled) || rejectedTLS(err) {
		return false
	}
	if NoSuchHost(err) {
		return false
	}
	if _, ok := errors.AsType[*net.AddrError](err); ok {
		return false
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return false // Its errno passes for a net.Error.
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return true
	}
	if _, ok := errors.AsType[transient](err); ok {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		Unsent(err) || brokenHTTP2(err) || garbledTLS(err) ||
		says(err, "http: server closed idle connection", "http: unexpected EOF reading trailer")
}

// NoSuchHost reports whether a resolver answered that the name does not exist. That is no [Network] failure.
func NoSuchHost(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

// rejectedTLS reports whether one side refused the other's certificate or protocol.
func rejectedTLS(err error) bool {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return true
	}
	if garbledTLS(err) {
		return false
	}
	// crypto/tls reports an alert as a *net.OpError, and its other refusals as text.
	return says(err, "remote error: tls: ", "local error: tls: ", "tls: ", "x509: ")
}

// garbledTLS reports whether a record was damaged on its way, or the peer had a mishap.
func garbledTLS(err error) bool {
	return says(err, "tls: bad record MAC", "tls: record overflow", "tls: internal error",
		"tls: oversized record received", "tls: received record with version")
}

// says reports whether an error in err's chain starts with one of the phrases.
// It is for errors that the standard library gives no exported type.
func says(err error, phrases ...string) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		text := err.Error()
		for _, phrase := range phrases {
			if strings.HasPrefix(text, phrase) {
				return true
			}
		}
	}
	return false
}
