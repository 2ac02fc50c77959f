// Package resume is the one rule for continuing a body with a Range request:
// when two responses provably hold parts of the same bytes (RFC 9110, sections
// 8.8, 13.1.5 and 15.3.7).
package resume

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/internal/wire"
)

// ErrMismatch is matched by the reasons why a response does not continue a body.
var ErrMismatch = errors.New("the server's answer does not continue the body")

// Version identifies the bytes of one whole response.
type Version struct {
	ETag, LastModified string
	Strong             bool   // the validator changes whenever a byte does
	Encoding           string // Content-Encoding
	Total              int64  // -1 if unknown
	Resource           string // see [Version.Pin]; "" if a part may come from any URL
}

// VersionOf describes a response that holds the whole body. It reports false if
// the offsets that the reader counts may not be the server's.
func VersionOf(resp *http.Response) (v Version, spliceable bool) {
	v = describe(resp.Header)
	v.Total = resp.ContentLength
	if v.ETag != "" { // With any entity tag, a date may not be used in If-Range.
		v.Strong = len(v.ETag) >= 2 && !strings.EqualFold(v.ETag[:2], "W/")
	} else if modified, ok := wire.ParseDate(v.LastModified); ok {
		date, ok := wire.ParseDate(resp.Header.Get("Date"))
		v.Strong = ok && date.Sub(modified) >= time.Second
	}
	return v, resp.StatusCode == http.StatusOK && !resp.Uncompressed && !Partial(resp, false)
}

// HasValidator is a quick test that any response with a strong [Version] passes.
func HasValidator(header http.Header) bool {
	return header["Etag"] != nil || header["Last-Modified"] != nil
}

func describe(header http.Header) Version {
	encoding := strings.ToLower(header.Get("Content-Encoding"))
	if encoding == "identity" {
		encoding = ""
	}
	return Version{ETag: header.Get("Etag"), LastModified: header.Get("Last-Modified"), Encoding: encoding}
}

// Partial reports whether resp admits, whatever its status, to holding less than
// the whole. A Content-Range that makes no sense counts only if a Range was asked for.
func Partial(resp *http.Response, asked bool) bool {
	text := resp.Header.Get("Content-Range")
	if text == "" {
		return resp.StatusCode == http.StatusPartialContent
	}
	span, ok := parseContentRange(text)
	if !ok {
		return asked || resp.StatusCode == http.StatusPartialContent
	}
	return span.Start != 0 || span.End != span.Total || resp.ContentLength >= 0 && resp.ContentLength != span.End
}

// Ask sets the headers that ask for the bytes from start up to end, which is
// exclusive, or -1 for all the rest.
func (v Version) Ask(header http.Header, start, end int64) {
	last := ""
	if end >= 0 {
		last = strconv.FormatInt(end-1, 10)
	}
	header.Set("Range", fmt.Sprintf("bytes=%d-%s", start, last))
	switch {
	case !v.Strong:
		header.Del("If-Range")
	case v.ETag != "":
		header.Set("If-Range", v.ETag)
	default:
		header.Set("If-Range", v.LastModified)
	}
}

// Pin ties v to the URL that resp came from, if its validator is made of a time
// and a size, as a date is and as nginx's and Apache's tags are. Two files can
// share those, and a redirect may lead to another each time (RFC 9110, section 8.8.1).
func (v *Version) Pin(resp *http.Response) {
	if v.ETag == "" || slices.Contains(strings.Split(strings.Trim(v.ETag, `"`), "-"), strconv.FormatInt(v.Total, 16)) {
		v.Resource = resourceOf(resp)
	}
}

// resourceOf leaves out the query, which is where a signature changes.
func resourceOf(resp *http.Response) string {
	if resp.Request == nil || resp.Request.URL == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(origin.RedactURL(resp.Request.URL))))
}

// Same reports whether resp has v's validator and encoding.
func (v Version) Same(resp *http.Response) bool {
	other := describe(resp.Header)
	if other.ETag != v.ETag || other.Encoding != v.Encoding || v.Resource != "" && v.Resource != resourceOf(resp) {
		return false
	}
	if v.ETag != "" || other.LastModified == v.LastModified {
		return true
	}
	ours, ok := wire.ParseDate(v.LastModified)
	theirs, _ := wire.ParseDate(other.LastModified)
	return ok && ours.Equal(theirs)
}

// Span is a range of bytes, with an exclusive End, in a body of Total bytes.
type Span struct{ Start, End, Total int64 }

// Continues returns the span that resp holds, if it is a part of v that begins at start.
func (v Version) Continues(resp *http.Response, start int64) (Span, error) {
	span, ok := parseContentRange(resp.Header.Get("Content-Range"))
	switch {
	case resp.StatusCode != http.StatusPartialContent:
		return span, fmt.Errorf("%w: status %d", ErrMismatch, resp.StatusCode)
	case !ok || resp.Uncompressed || resp.ContentLength >= 0 && resp.ContentLength != span.End-span.Start:
		return span, fmt.Errorf("%w: bad Content-Range", ErrMismatch)
	case span.Start != start:
		return span, fmt.Errorf("%w: it starts at byte %d, not %d", ErrMismatch, span.Start, start)
	case v.Total >= 0 && span.Total != v.Total || !v.Same(resp):
		return span, fmt.Errorf("%w: it is of another version", ErrMismatch)
	}
	return span, nil
}

// parseContentRange reads "bytes first-last/total". An unknown total is refused.
func parseContentRange(text string) (Span, bool) {
	text, isBytes := strings.CutPrefix(strings.ToLower(strings.Join(strings.Fields(text), "")), "bytes")
	first, rest, _ := strings.Cut(strings.TrimPrefix(text, "="), "-")
	last, total, _ := strings.Cut(rest, "/")
	var numbers [3]int64
	for i, digits := range [...]string{first, last, total} {
		n, err := strconv.ParseUint(digits, 10, 62)
		if err != nil {
			return Span{}, false
		}
		numbers[i] = int64(n)
	}
	span := Span{Start: numbers[0], End: numbers[1] + 1, Total: numbers[2]}
	return span, isBytes && span.Start < span.End && span.End <= span.Total
}

// Reader holds the body of a 206 to the length of its span. A body that ends
// early gives io.ErrUnexpectedEOF, and one that goes on gives [ErrMismatch].
func (s Span) Reader(body io.Reader) io.Reader { return &spanReader{body, s.End - s.Start} }

type spanReader struct {
	body io.Reader
	left int64
}

func (r *spanReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p[:min(int64(len(p)), r.left+1)])
	if int64(n) > r.left {
		return 0, fmt.Errorf("%w: it is longer than its Content-Range", ErrMismatch)
	}
	if r.left -= int64(n); err == io.EOF && r.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
