// Package resume is the one rule for continuing a body with a Range request:
// when two responses provably hold parts of the same bytes (RFC 9110, sections
// 8.8, 13.1.5 and 15.3.7).
package resume

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/fault"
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
	// Resource is the [ResourceOf] the request that was answered: a validator means nothing
	// on another. If it is "", only an answer that came without a redirect can match.
	Resource string
	// Checksummed tells that the joined bytes will be verified, so a part may come from any resource.
	Checksummed bool
}

// VersionOf describes a response that holds the whole body. It reports false if
// the offsets that the reader counts may not be the server's.
func VersionOf(resp *http.Response) (v Version, resumable bool) {
	v = describe(resp.Header)
	v.Total, v.Resource = resp.ContentLength, ResourceOf(resp.Request)
	if v.Total < 0 && !resp.Uncompressed {
		v.Total = RangeTotal(resp)
	}
	// A file can change again within the second of its date, and nginx makes its ETag from that date.
	modified, hasModified := wire.ParseDate(v.LastModified)
	date, hasDate := time.Time{}, false
	if hasModified {
		date, hasDate = wire.ParseDate(resp.Header.Get("Date"))
	}
	if !hasDate {
		date = time.Now()
	}
	settled := !hasModified || date.Sub(modified) >= time.Second
	// With any entity tag, a date may not be used in If-Range.
	v.Strong = settled && (v.HasStrongETag() || v.ETag == "" && hasDate)
	return v, resp.StatusCode == http.StatusOK && !resp.Uncompressed && !Partial(resp, false)
}

// HasStrongETag reports whether the server calls its ETag strong, which is less than [Version.Strong].
func (v Version) HasStrongETag() bool {
	return len(v.ETag) >= 2 && !strings.EqualFold(v.ETag[:2], "W/")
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

// RangeTotal returns the whole length that resp gives in its Content-Range, or -1.
func RangeTotal(resp *http.Response) int64 {
	span, ok := parseContentRange(resp.Header.Get("Content-Range"))
	if !ok && (resp.StatusCode != http.StatusRequestedRangeNotSatisfiable || span.Total == 0) {
		return -1
	}
	return span.Total
}

// SetRange sets the headers that ask for the bytes from start up to end, which is
// exclusive, or -1 for all the rest.
func (v Version) SetRange(header http.Header, start, end int64) {
	last := ""
	if end >= 0 {
		last = strconv.FormatInt(end-1, 10)
	}
	header.Set("Range", fmt.Sprintf("bytes=%d-%s", start, last))
	switch {
	case v.HasStrongETag():
		header.Set("If-Range", v.ETag)
	case v.Strong:
		header.Set("If-Range", v.LastModified)
	default:
		header.Del("If-Range")
	}
}

// ResourceOf returns a digest of req's scheme, host and path, and of its Host header if that
// differs. It leaves out the query, which is where a signature changes. Kept downloads store it.
func ResourceOf(req *http.Request) string {
	if req == nil || req.URL == nil {
		return ""
	}
	name := origin.RedactURL(req.URL)
	if req.Host != "" && !strings.EqualFold(req.Host, req.URL.Host) {
		name += "\n" + strings.ToLower(req.Host)
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

// Same reports whether resp is of v's resource, with its validator and encoding.
func (v Version) Same(resp *http.Response) bool {
	other := describe(resp.Header)
	return other.Encoding == v.Encoding && v.sameValidator(other) && (v.Checksummed || v.sameResource(resp.Request))
}

// ReplacedBy reports whether other has a validator, and it is not v's.
func (v Version) ReplacedBy(other Version) bool {
	if other.ETag == "" {
		v.ETag = "" // Only the dates can be compared.
	}
	return (other.ETag != "" || other.LastModified != "") && !v.sameValidator(other)
}

func (v Version) sameResource(req *http.Request) bool {
	if v.Resource == "" {
		return req == nil || req.Response == nil
	}
	return v.Resource == ResourceOf(req)
}

func (v Version) sameValidator(other Version) bool {
	if v.ETag != "" || other.ETag != "" {
		return v.ETag == other.ETag
	}
	ours, ok := wire.ParseDate(v.LastModified)
	theirs, _ := wire.ParseDate(other.LastModified)
	return v.LastModified == other.LastModified || ok && ours.Equal(theirs)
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
		return span, fmt.Errorf("%w: it is of another version or resource", ErrMismatch)
	}
	return span, nil
}

// parseContentRange reads "bytes first-last/total". An unknown total is refused.
// So is the "bytes */total" of a 416, but its Total is set.
func parseContentRange(text string) (Span, bool) {
	text, isBytes := strings.CutPrefix(strings.ToLower(strings.Join(strings.Fields(text), "")), "bytes")
	if !isBytes {
		return Span{}, false
	}
	bounds, total, _ := strings.Cut(strings.TrimPrefix(text, "="), "/")
	first, last, _ := strings.Cut(bounds, "-")
	var span Span
	numbers := [...]*int64{&span.Total, &span.Start, &span.End}
	for i, digits := range [...]string{total, first, last} {
		n, err := strconv.ParseUint(digits, 10, 62)
		if err != nil {
			return span, false
		}
		*numbers[i] = int64(n)
	}
	span.End++
	return span, span.Start < span.End && span.End <= span.Total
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
	r.left -= int64(n)
	switch {
	case r.left > 0 && err == io.EOF:
		err = io.ErrUnexpectedEOF
	case r.left == 0 && errors.Is(err, fault.ErrNoCloseNotify):
		err = io.EOF // The range's length proves that it is whole.
	}
	return n, err
}
