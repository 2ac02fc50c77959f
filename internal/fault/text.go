package fault

import (
	"errors"
	"strings"
)

// This file holds all matching of error text, for errors to which the standard library
// gives no exported type. The pool marks its own errors, and needs only crypto/tls's
// phrases. The others are for the layers over an http.Transport, as after steady.Wrap.
var (
	// crypto/tls: a record was damaged on its way, or the peer had a mishap.
	garbledTLS = phrases{
		"tls: bad record MAC", "tls: record overflow", "tls: internal error",
		"tls: oversized record received", "tls: received record with version",
	}
	// crypto/tls: any other alert or refusal.
	refusedTLS = phrases{"remote error: tls: ", "local error: tls: ", "tls: ", "x509: "}

	// http.Transport: the server has not acted, yet the Transport does not send the request again.
	notProcessed = phrases{
		"net/http: TLS handshake timeout",
		"http2: Transport received GOAWAY from server",
		"http2: client conn could not be established",
	}
	// http.Transport: the connection broke.
	connectionLost = phrases{
		"http: server closed idle connection", "http: unexpected EOF reading trailer",
		"http2: server sent GOAWAY and closed the connection", "http2: client connection lost", "http2: client conn is closed",
	}
	// http.Transport: a SOCKS5 proxy will not serve us.
	refusedSOCKS = phrases{
		"username/password authentication failed", "invalid username/password", "no acceptable authentication methods",
		"unsupported authentication method", "unknown error connection not allowed by ruleset",
	}
)

type phrases []string

// match reports whether an error in err's chain starts with one of the phrases.
func (p phrases) match(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		text := err.Error()
		for _, phrase := range p {
			if strings.HasPrefix(text, phrase) {
				return true
			}
		}
	}
	return false
}
