// Package wire is the HTTP/1.1 message format (RFC 9112), as net/http writes
// and accepts it. It touches no socket. Its errors keep net/http's phrases,
// which programs match on, and quote no header value or query.
package wire

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Validate refuses a request that cannot be written as one message. The
// writers of this package rely on it. req.URL must not be nil.
func Validate(req *http.Request) error {
	if req.Header == nil {
		return errors.New("http: nil Request.Header")
	}
	if err := validateFields("header", req.Header); err != nil {
		return err
	}
	if err := validateTrailer(req.Trailer); err != nil {
		return err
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

func validateFields(kind string, fields http.Header) error {
	for name, values := range fields {
		if !httpguts.ValidHeaderFieldName(name) {
			name, _, _ = strings.Cut(name, ":") // A whole line may have been put for the name.
			return fmt.Errorf("net/http: invalid %s field name %q", kind, excerpt(name))
		}
		for _, value := range values {
			if !httpguts.ValidHeaderFieldValue(value) {
				return fmt.Errorf("net/http: invalid %s field value for %q", kind, name)
			}
		}
	}
	return nil
}

func validateTrailer(trailer http.Header) error {
	if len(trailer) == 0 {
		return nil
	}
	for name := range trailer {
		if name = http.CanonicalHeaderKey(name); frames(name) {
			return fmt.Errorf("invalid Trailer key %q", name)
		}
	}
	return validateFields("trailer", trailer)
}

// frames reports whether the field with this canonical name frames a body, and
// so may not be a trailer (RFC 9110, section 6.5.1).
func frames(name string) bool {
	return name == "Content-Length" || name == "Transfer-Encoding" || name == "Trailer"
}

func hasControl(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] == 0x7f {
			return true
		}
	}
	return false
}

// excerpt is the part of foreign text that an error may quote.
func excerpt(s string) string {
	const longest = 64
	s, _, _ = strings.Cut(s, "?")
	return s[:min(len(s), longest)]
}
