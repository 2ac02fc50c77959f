package layer

import (
	"context"
	"net/http"
)

// Options are what a caller has asked for through a context. Unlike a [Call], they
// hold for every request that is made with it.
type Options struct {
	NoRetries    bool // retry.Disable
	Idempotent   bool // retry.Idempotent
	HasBodyLimit bool // capped.WithLimit
	BodyLimit    int64
}

type optionsKey struct{}

// WithOptions returns a context whose options are those of ctx after change.
func WithOptions(ctx context.Context, change func(*Options)) context.Context {
	options := OptionsOf(ctx)
	change(&options)
	return context.WithValue(ctx, optionsKey{}, options)
}

// OptionsOf returns the options of ctx.
func OptionsOf(ctx context.Context) Options {
	options, _ := ctx.Value(optionsKey{}).(Options)
	return options
}

// SafeToRepeat reports whether req may be sent again although the server may have
// acted on it (RFC 9110, section 9.2.2). A write with a precondition may not: the
// repeat would report the caller's own success as a 412.
func SafeToRepeat(req *http.Request) bool {
	var safe bool
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	case http.MethodPut, http.MethodDelete:
		safe = true
	}
	for name, values := range req.Header {
		switch http.CanonicalHeaderKey(name) {
		case "Idempotency-Key", "X-Idempotency-Key":
			if len(values) == 0 || values[0] != "" { // As in net/http, a nil value counts, and is not sent.
				return true
			}
		case "If-Match", "If-None-Match", "If-Unmodified-Since":
			safe = safe && len(values) == 0
		}
	}
	return safe || OptionsOf(req.Context()).Idempotent
}
