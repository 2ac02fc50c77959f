package layer

import (
	"errors"
	"fmt"
	"net/http"
)

// RedirectCheck is the type of http.Client.CheckRedirect.
type RedirectCheck = func(req *http.Request, via []*http.Request) error

// ErrTooManyRedirects is redirect.ErrTooMany.
var ErrTooManyRedirects = errors.New("too many redirects")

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
