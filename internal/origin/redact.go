package origin

import (
	"errors"
	"net/url"
	"strings"
)

// RedactURL shows u's scheme, host and path.
func RedactURL(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

var errBadLocation = errors.New("failed to parse Location header")

// RedactError cleans an error from http.Client, which quotes URLs in full.
func RedactError(err error) error {
	wrapper, ok := err.(*url.Error) //nolint:errorlint // Only the outermost error can be replaced.
	if !ok {
		return err
	}
	clean := url.Error{Op: wrapper.Op, Err: RedactError(wrapper.Err)}
	if u, err := url.Parse(wrapper.URL); err == nil {
		clean.URL = RedactURL(u)
	}
	if clean.Err != nil && strings.HasPrefix(clean.Err.Error(), errBadLocation.Error()) {
		clean.Err = errBadLocation
	}
	return &clean
}
