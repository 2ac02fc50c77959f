// Package replay decides whether a request may be sent again, and hands its
// body from one attempt to the next.
package replay

import (
	"context"
	"net/http"
)

type vouchedKey struct{}

// Vouch records the caller's word that repeating the request is safe.
func Vouch(ctx context.Context) context.Context { return context.WithValue(ctx, vouchedKey{}, true) }

// Safe reports whether req may be repeated although the server may have acted
// on it (RFC 9110, section 9.2.2).
func Safe(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	// As in net/http, a key with a nil value counts, and is not sent.
	for name, values := range req.Header {
		switch http.CanonicalHeaderKey(name) {
		case "Idempotency-Key", "X-Idempotency-Key":
			if len(values) == 0 || values[0] != "" {
				return true
			}
		}
	}
	return req.Context().Value(vouchedKey{}) != nil
}

// HasBody reports whether req carries a body.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Possible reports whether req's body, if it has one, can be had again.
func Possible(req *http.Request) bool { return !HasBody(req) || req.GetBody != nil }

// CloseBody closes the body of a request that will not be sent, as a
// RoundTripper must.
func CloseBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
