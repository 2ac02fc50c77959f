// Package layer is what every RoundTripper in the stack does the same way.
package layer

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/body"
)

// CheckResponse checks what the next RoundTripper returned for req. If it returns nil, resp
// has a Body and a Header. It does not make the call itself: with hundreds of
// callers waiting, each frame on their stacks costs the garbage collector time.
func CheckResponse(req *http.Request, resp *http.Response, err error) error {
	switch {
	case err != nil:
		return err
	case resp == nil:
		return errors.New("http: RoundTripper implementation returned a nil *Response with a nil error")
	case resp.Body == nil && resp.ContentLength > 0 && req.Method != http.MethodHead:
		return fmt.Errorf("http: RoundTripper implementation returned a *Response with content length %d but a nil Body", resp.ContentLength)
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	if resp.Header == nil {
		resp.Header = http.Header{}
	}
	return nil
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
	body.Discard(req)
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
