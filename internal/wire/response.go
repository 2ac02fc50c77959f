package wire

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/steady/steady/keepalive"
)

// Shape is what a response's head says of the bytes behind it.
type Shape struct {
	Framing  keepalive.Framing // never Ambiguous: that only clears Reusable
	Length   int64             // with keepalive.Sized
	Reusable bool
	Fields   Fields
}

// ParseHead fills resp, all but its Body, from the head that [HeadScanner]
// found. resp.Request must be set. Every string in resp is a part of head.
func ParseHead(resp *http.Response, head string) (Shape, error) {
	line, rest, _ := cutLine(head)
	err := parseStatusLine(resp, line)
	if err != nil {
		return Shape{}, err
	}
	fields, _, err := parseFields(rest)
	if err != nil {
		return Shape{}, err
	}
	resp.Header = fields.header
	// net/http spells out what the old Pragma means.
	if pragma := fields.Values("Pragma"); pragma != nil && pragma[0] == "no-cache" && resp.Header["Cache-Control"] == nil {
		resp.Header["Cache-Control"] = []string{"no-cache"}
	}
	shape, ambiguous, err := parseFraming(resp, fields)
	if err != nil {
		return Shape{}, err
	}
	shape.Fields = fields
	framing := shape.Framing
	if ambiguous {
		framing = keepalive.Ambiguous
	}
	shape.Reusable = keepalive.KeepsAlive(resp.Proto, resp.Request.Header, resp.Header, framing)
	if !shape.Reusable {
		noteClose(resp, shape.Framing)
	}
	return shape, nil
}

// noteClose sets resp.Close, which tells only of the server's wish and stands in for its header.
func noteClose(resp *http.Response, framing keepalive.Framing) {
	resp.Close = !keepalive.KeepsAlive(resp.Proto, nil, resp.Header, framing)
	if resp.ProtoAtLeast(1, 1) && httpguts.HeaderValuesContainsToken(resp.Header["Connection"], "close") {
		delete(resp.Header, "Connection")
	}
}

func parseStatusLine(resp *http.Response, line string) error {
	proto, status, ok := strings.Cut(line, " ")
	if !ok {
		return fmt.Errorf("malformed HTTP response %q", excerpt(line))
	}
	resp.Proto, resp.Status = proto, strings.TrimLeft(status, " ")
	code, _, _ := strings.Cut(resp.Status, " ")
	var err error
	if resp.StatusCode, err = strconv.Atoi(code); err != nil || len(code) != 3 || resp.StatusCode < 0 {
		return fmt.Errorf("malformed HTTP status code %q", excerpt(code))
	}
	if resp.ProtoMajor, resp.ProtoMinor, ok = http.ParseHTTPVersion(proto); !ok {
		return fmt.Errorf("malformed HTTP version %q", excerpt(proto))
	}
	return nil
}

// parseFraming applies RFC 9112, section 6.3, except that a 2xx to a caller's own
// CONNECT is framed like any response: Go's server sends it so, and keeps the connection open.
func parseFraming(resp *http.Response, fields Fields) (shape Shape, ambiguous bool, err error) {
	codings := fields.Values("Transfer-Encoding")
	coded := codings != nil
	var chunked bool
	if coded {
		if chunked, err = parseCoding(resp); err != nil {
			return shape, false, err
		}
	}
	length, err := ParseLength(resp.Header)
	if err != nil {
		return shape, false, err
	}
	ambiguous = coded && (length >= 0 || !chunked)
	switch code := resp.StatusCode; {
	case resp.Request.Method == http.MethodHead:
		resp.ContentLength = length
	case code/100 == 1 || code == http.StatusNoContent || code == http.StatusNotModified:
	case chunked:
		delete(resp.Header, "Content-Length")
		resp.ContentLength, shape.Framing = -1, keepalive.Chunked
	case coded && (len(codings) > 1 || !strings.EqualFold(codings[0], "identity")): // RFC 9112, section 6.1.
		return shape, false, fmt.Errorf("an %s response cannot have a Transfer-Encoding, so its body cannot be told from its framing", resp.Proto)
	case length < 0:
		resp.ContentLength, shape.Framing = -1, keepalive.UntilClose
	case length > 0:
		resp.ContentLength, shape.Framing, shape.Length = length, keepalive.Sized, length
	}
	if chunked {
		err = ParseTrailerNames(resp)
	}
	return shape, ambiguous, err
}

// parseCoding accepts "chunked" alone. HTTP/1.0 has no codings, so there it reports false.
func parseCoding(resp *http.Response) (chunked bool, err error) {
	codings := resp.Header["Transfer-Encoding"]
	delete(resp.Header, "Transfer-Encoding")
	switch {
	case !resp.ProtoAtLeast(1, 1) && resp.Proto != "HTTP/0.0": // net/http takes 0.0 for "not set".
		return false, nil
	case len(codings) > 1:
		return false, errors.New("too many transfer encodings")
	case len(codings[0]) != len("chunked") || !strings.EqualFold(codings[0], "chunked"): // The length rules out Unicode's folds.
		return false, fmt.Errorf("unsupported transfer encoding: %q", excerpt(codings[0]))
	}
	resp.TransferEncoding = []string{"chunked"}
	return true, nil
}

// ParseLength returns -1 if no length is given. Repeats must agree, and become one.
func ParseLength(header http.Header) (int64, error) {
	values := header["Content-Length"]
	if values == nil {
		return -1, nil
	}
	text := trimBlanks(values[0])
	for _, other := range values[1:] {
		if trimBlanks(other) != text {
			return 0, fmt.Errorf("http: message cannot contain multiple Content-Length headers; got %q and %q",
				excerpt(text), excerpt(other))
		}
	}
	if len(values) > 1 {
		header["Content-Length"] = []string{text}
	}
	if text == "" {
		return 0, errors.New("invalid empty Content-Length")
	}
	length, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("bad Content-Length %q", excerpt(text))
	}
	return int64(length), nil
}

// ParseTrailerNames moves the announced names to resp.Trailer.
func ParseTrailerNames(resp *http.Response) error {
	for _, list := range resp.Header["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			switch name = http.CanonicalHeaderKey(trimBlanks(name)); {
			case frames(name):
				return fmt.Errorf("bad trailer key %q", name)
			case name == "":
			case resp.Trailer == nil:
				resp.Trailer = http.Header{name: nil}
			default:
				resp.Trailer[name] = nil
			}
		}
	}
	delete(resp.Header, "Trailer")
	return nil
}
