// Package layer is what every RoundTripper in the stack does the same way.
package layer

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/replay"
)

// Send passes req to next, or to http.DefaultTransport if next is nil. It
// returns an error, or a response with a Body and a Header.
func Send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := OrDefault(next).RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, fmt.Errorf("http: RoundTripper implementation (%T) returned a nil *Response with a nil error", next)
	case resp.Body == nil && resp.ContentLength > 0 && req.Method != http.MethodHead:
		return nil, fmt.Errorf("http: RoundTripper implementation (%T) returned a *Response with content length %d but a nil Body",
			next, resp.ContentLength)
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	return resp, nil
}

// OrDefault returns next, or http.DefaultTransport for nil.
func OrDefault(next http.RoundTripper) http.RoundTripper {
	if next == nil {
		return http.DefaultTransport
	}
	return next
}

// Refuse fails req without sending it.
func Refuse(req *http.Request, err error) (*http.Response, error) {
	replay.CloseBody(req)
	return nil, err
}

// ErrNilURL is net/http's complaint about a request without a URL.
var ErrNilURL = errors.New("http: nil Request.URL")

// CloseIdle forwards CloseIdleConnections to next, if it has the method.
func CloseIdle(next http.RoundTripper) {
	if closer, ok := OrDefault(next).(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

// Terminal is embedded in a RoundTripper to say that no layer lies below it, and
// that it does not touch a body in memory once RoundTrip has returned.
type Terminal struct{}

func (Terminal) terminal() {}

// IsTerminal reports whether next is known to have no layer below it.
func IsTerminal(next http.RoundTripper) bool {
	_, ok := next.(interface{ terminal() })
	return ok
}
