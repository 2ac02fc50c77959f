// Package redirect decides which redirects an [http.Client] follows, and keeps
// credentials from following them.
//
// [Transport] does not follow redirects itself: it judges the hops that the
// client makes. Cookies, CheckRedirect and httputil.ReverseProxy therefore work
// as they always do. A redirect that is not followed is the response; [Location]
// reads its target, and [Refusal] tells why it was not followed.
//
// Under any policy, a hop from https to http is refused. So is one that needs a
// streamed body again, and one that would carry a credential away from home.
// 303 turns every method but HEAD into GET; 301 and 302 do that only to POST.
package redirect

import (
	"context"
	"fmt"

	"github.com/steady/steady/internal/layer"
)

const defaultLimit = 10

var defaultPolicy = SameHost(defaultLimit)

// ErrTooMany is matched by the error for one hop past a policy's limit.
var ErrTooMany = layer.ErrTooManyRedirects

// Policy says which redirects are followed. It is comparable; the zero value means "not set".
type Policy struct {
	reach reach
	limit int
}

type reach uint8

const (
	notSet reach = iota
	never
	sameHost
	anyHost
)

// Never follows no redirect.
func Never() Policy { return Policy{reach: never} }

// SameHost follows up to limit redirects to the first request's host, on any
// port. A subdomain is another host.
func SameHost(limit int) Policy { return Policy{sameHost, limit} }

// AnyHost follows up to limit redirects, to any host.
func AnyHost(limit int) Policy { return Policy{anyHost, limit} }

// String gives the policy as it is written in code, such as "SameHost(10)".
func (p Policy) String() string {
	switch p.reach {
	case never:
		return "Never"
	case sameHost:
		return fmt.Sprintf("SameHost(%d)", p.limit)
	case anyHost:
		return fmt.Sprintf("AnyHost(%d)", p.limit)
	default:
		return "NotSet"
	}
}

type policyKey struct{}

// WithPolicy returns a context whose requests follow p, in place of the policy
// of every [Transport] that they pass. A download with its own Redirects ignores it.
func WithPolicy(ctx context.Context, p Policy) context.Context {
	return context.WithValue(ctx, policyKey{}, p)
}
