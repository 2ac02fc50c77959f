// Package wire is the HTTP/1.1 message format (RFC 9112), as net/http writes
// and accepts it. It touches no socket. Its errors keep net/http's phrases,
// which programs match on, and quote no header value or query.
package wire

import (
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

// Validate refuses a request that cannot be written as one message, and fills
// in header for [AppendHead]. req.URL must not be nil.
func Validate(req *http.Request, header *Header) error {
	if req.Header == nil {
		return errors.New("http: nil Request.Header")
	}
	if err := header.collect("header", req.Header); err != nil {
		return err
	}
	if len(req.Trailer) > 0 {
		if _, err := ValidateTrailer(req.Trailer); err != nil {
			return err
		}
	}
	switch {
	case req.Method != "" && !httpguts.ValidHeaderFieldName(req.Method): // Both are tokens.
		return fmt.Errorf("net/http: invalid method %q", excerpt(req.Method))
	case req.URL.Host == "":
		return errors.New("http: no Host in request URL")
	case hasControl(req.URL.RawQuery) || hasControl(req.URL.Opaque) || hasControl(req.URL.Host):
		return errors.New("net/http: can't write control character in Request.URL")
	case req.ContentLength > 0 && req.Body == nil:
		return fmt.Errorf("http: Request.ContentLength=%d with nil Body", req.ContentLength)
	}
	return nil
}

// ValidateTrailer checks and lists the fields of a request's trailer.
func ValidateTrailer(trailer http.Header) (*Header, error) {
	for name := range trailer {
		if name = http.CanonicalHeaderKey(name); frames(name) {
			return nil, fmt.Errorf("invalid Trailer key %q", name)
		}
	}
	fields := new(Header)
	return fields, fields.collect("trailer", trailer)
}

// frames reports whether the field with this canonical name frames a body, and
// so may not be a trailer (RFC 9110, section 6.5.1).
func frames(name string) bool {
	return name == "Content-Length" || name == "Transfer-Encoding" || name == "Trailer"
}
