// Package keepalive holds the rules of connection reuse (RFC 9112, section 9.3):
// whether a connection may be kept after an exchange, and whether a kept one is
// still usable. The functions are pure: they touch no socket and no clock.
package keepalive

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Framing is how a response marks the end of its body.
type Framing int

// The framings.
const (
	NoBody     Framing = iota // the head is the whole response
	Sized                     // by Content-Length
	Chunked                   // by the last chunk
	UntilClose                // by closing the connection
	Ambiguous                 // in two ways at once, so the next response's start is in doubt
)

// KeepsAlive reports whether the connection may be kept after an exchange whose
// response had the given version, such as "HTTP/1.1". It refuses when either
// side listed "close", when the framing leaves nothing to reuse, and when an
// HTTP/1.0 response did not ask to be kept alive.
func KeepsAlive(version string, request, response http.Header, framing Framing) bool {
	major, minor, ok := http.ParseHTTPVersion(version)
	if !ok || major < 1 || framing == UntilClose || framing == Ambiguous {
		return false
	}
	options := response["Connection"]
	if httpguts.HeaderValuesContainsToken(options, "close") ||
		httpguts.HeaderValuesContainsToken(request["Connection"], "close") {
		return false
	}
	return major > 1 || minor > 0 || httpguts.HeaderValuesContainsToken(options, "keep-alive")
}

// ServerLimit returns the idle limit that a response's "Keep-Alive: timeout"
// sets, or 0 if it sets none. The limit ends a second early (half the timeout,
// if that is less), so that no request races the server's close.
func ServerLimit(response http.Header) time.Duration {
	const longest = 365 * 24 * 60 * 60
	for _, line := range response["Keep-Alive"] {
		for param := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ',' || r == ';' }) {
			name, value, _ := strings.Cut(param, "=")
			if !strings.EqualFold(strings.TrimSpace(name), "timeout") {
				continue
			}
			seconds, err := strconv.ParseFloat(strings.Trim(value, " \t\""), 64)
			if err == nil && seconds >= 0 && seconds <= longest {
				timeout := time.Duration(seconds * float64(time.Second))
				return max(timeout-min(time.Second, timeout/2), time.Nanosecond)
			}
		}
	}
	return 0
}
