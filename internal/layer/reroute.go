package layer

import (
	"context"
	"errors"
	"net"
	"net/http"
)

// The pool tells the retry loop through the failure itself that it has set the
// address aside, and that the next attempt will go to one that is not. So a request
// that succeeds pays nothing for it.

type reroutedKey struct{}

type reroutedError struct{ error }

func (e reroutedError) Unwrap() error { return e.error }

func (e reroutedError) Timeout() bool {
	cause, ok := errors.AsType[net.Error](e.error)
	return ok && cause.Timeout()
}

// MarkRerouted marks resp, or else err, and returns the error to pass on.
func MarkRerouted(resp *http.Response, err error) error {
	if err != nil {
		return reroutedError{err}
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), reroutedKey{}, resp))
	return nil
}

// Rerouted reports whether resp or err is marked.
func Rerouted(resp *http.Response, err error) bool {
	if err != nil {
		_, marked := errors.AsType[reroutedError](err)
		return marked
	}
	return resp.Request != nil && resp.Request.Context().Value(reroutedKey{}) == resp
}

// Unmark returns err as it was before [MarkRerouted].
func Unmark(err error) error {
	if marked, ok := err.(reroutedError); ok { //nolint:errorlint // Only the outermost error can be taken off.
		return marked.error
	}
	return err
}
