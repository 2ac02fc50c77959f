package layer

import (
	"context"
	"net/http"

	"github.com/steady/steady/internal/fault"
)

// The pool tells the retry loop through the failure itself that it has set the
// address aside, and that the next attempt will go to one that is not. So a request
// that succeeds pays nothing for it.

type reroutedKey struct{}

// MarkRerouted marks resp, or else err, and returns the error to pass on.
func MarkRerouted(resp *http.Response, err error) error {
	if err != nil {
		return fault.MarkRerouted(err)
	}
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), reroutedKey{}, resp))
	return nil
}

// Rerouted reports whether resp or err is marked.
func Rerouted(resp *http.Response, err error) bool {
	if err != nil {
		return fault.Rerouted(err)
	}
	return resp.Request != nil && resp.Request.Context().Value(reroutedKey{}) == resp
}
