package fault

import (
	"errors"
	"fmt"
)

// Error codes of RFC 9113, section 7.
const (
	codeProtocol      = 0x1
	codeRefusedStream = 0x7
)

// streamError has the fields of net/http's hidden HTTP/2 stream error, which
// errors.As converts to any struct of that shape.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return fmt.Sprintf("stream %d: code %d", e.StreamID, e.Code) }

// RefusedStream reports whether an HTTP/2 server answered REFUSED_STREAM.
func RefusedStream(err error) bool {
	stream, ok := errors.AsType[streamError](err)
	return ok && stream.Code == codeRefusedStream && !isForeign(err)
}

// Shunned reports whether an HTTP/2 connection turned the request away unread:
// it was past a GOAWAY's last stream, or the connection had stopped taking
// requests. net/http tells these only by their text.
func Shunned(err error) bool {
	return !isForeign(err) && says(err,
		"http2: Transport received Server's graceful shutdown GOAWAY",
		"http2: Transport received GOAWAY from server",
		"http2: client conn not usable",
		"http2: client conn could not be established")
}

// brokenHTTP2 reports whether a stream was reset or its connection was lost.
func brokenHTTP2(err error) bool {
	if stream, ok := errors.AsType[streamError](err); ok {
		return stream.Code != codeProtocol
	}
	return says(err,
		"http2: server sent GOAWAY and closed the connection",
		"http2: client connection lost",
		"http2: client connection force closed",
		"http2: client conn is closed")
}
