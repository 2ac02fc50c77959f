package layer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

// RedirectCheck is the type of http.Client.CheckRedirect.
type RedirectCheck = func(req *http.Request, via []*http.Request) error

// ErrTooManyRedirects is redirect.ErrTooMany.
var ErrTooManyRedirects = errors.New("too many redirects")

type insistKey struct{}

// Insist has the redirect layer rt keep its own policy, whatever ctx asks of the others.
func Insist(ctx context.Context, rt http.RoundTripper) context.Context {
	return context.WithValue(ctx, insistKey{}, rt)
}

// Insists reports whether ctx comes from [Insist] with rt.
func Insists(ctx context.Context, rt http.RoundTripper) bool { return ctx.Value(insistKey{}) == rt }

// CheckOf returns c's CheckRedirect, or the rule that c applies for want of one.
func CheckOf(c *http.Client) RedirectCheck {
	if c.CheckRedirect != nil {
		return c.CheckRedirect
	}
	return func(_ *http.Request, via []*http.Request) error {
		if stockLimit := 10; len(via) >= stockLimit {
			return TooManyRedirects(stockLimit)
		}
		return nil
	}
}

// TooManyRedirects returns [ErrTooManyRedirects] with net/http's phrase.
func TooManyRedirects(limit int) error {
	return fmt.Errorf("%w: stopped after %d redirects", ErrTooManyRedirects, limit)
}
