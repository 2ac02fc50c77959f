package layer

import (
	"context"
	"iter"
	"net/http"
)

// Notes are how a layer remembers something from a redirect to the hop that
// follows it. They travel in the context of the response's Request, which the
// hop finds through its Response field.

type notesKey struct{}

type note struct {
	value any // each layer leaves and finds a type of its own
	older *note
}

func notesOn(req *http.Request) *note {
	if req == nil {
		return nil
	}
	newest, _ := req.Context().Value(notesKey{}).(*note)
	return newest
}

// IsRedirect reports whether http.Client would follow resp.
func IsRedirect(resp *http.Response) bool {
	return IsRedirectStatus(resp.StatusCode) && resp.Header.Get("Location") != ""
}

// IsRedirectStatus reports whether http.Client follows this status, given a Location.
func IsRedirectStatus(code int) bool {
	switch code {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// Leave adds a note to resp, which answered req.
func Leave[T any](resp *http.Response, req *http.Request, value T) {
	if resp.Request != nil {
		req = resp.Request
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), notesKey{}, &note{value, notesOn(req)}))
}

// Annotate adds a note to what hop alone knows of the redirect before it. Since
// hop becomes the final Response.Request, the note is there if a caller sends that again.
func Annotate[T any](hop *http.Request, value T) {
	hop.Response = new(*hop.Response)
	Leave(hop.Response, hop, value)
}

// Note returns the outermost note of type T on resp.
func Note[T any](resp *http.Response) (value T, found bool) {
	for value := range Notes[T](resp) {
		return value, true
	}
	return value, false
}

// Notes yields the notes of type T on resp, which may be nil, from the outermost layer's on.
func Notes[T any](resp *http.Response) iter.Seq[T] {
	return func(yield func(T) bool) {
		if resp == nil {
			return
		}
		for n := notesOn(resp.Request); n != nil; n = n.older {
			if value, ok := n.value.(T); ok && !yield(value) {
				return
			}
		}
	}
}

// Restore hides from the caller that sent went down in place of original: the
// response's Request gets the caller's context back, and keeps its notes.
func Restore(resp *http.Response, original, sent *http.Request) {
	switch {
	case sent == original || resp.Request == nil:
	case resp.Request == sent:
		resp.Request = original
	default:
		ctx := original.Context()
		if notes := notesOn(resp.Request); notes != nil {
			ctx = context.WithValue(ctx, notesKey{}, notes)
		}
		resp.Request = resp.Request.WithContext(ctx)
		setCancelChannel(resp.Request, cancelChannel(original))
	}
}
