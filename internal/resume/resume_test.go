package resume_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/resume"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func response(status int, headers ...string) *http.Response {
	resp := &http.Response{StatusCode: status, ContentLength: -1, Header: http.Header{}}
	for i := 0; i < len(headers); i += 2 {
		resp.Header.Set(headers[i], headers[i+1])
	}
	return resp
}

func TestAValidatorProvesNothingWithinTheSecondOfItsDate(t *testing.T) {
	const then, later = "Mon, 01 Jan 1990 00:00:00 GMT", "Mon, 01 Jan 1990 00:00:01 GMT"
	soon := time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)
	for _, c := range []struct {
		tag, modified, date string
		strong              bool
	}{
		{`"1"`, "", then, true},
		{`"1"`, then, later, true},
		{`"1"`, then, "", true},
		{`"1"`, "yesterday", then, true},
		{"", then, later, true},
		{`"1"`, then, then, false},
		{`"1"`, "monday, 01-jan-90 00:00:00 utc", then, false},
		{`"1"`, later, then, false},
		{`"1"`, soon, "", false},
		{`w/"1"`, then, later, false},
		{"", then, then, false},
		{"", then, "", false},
		{"", "", then, false},
	} {
		version, _ := resume.VersionOf(response(200, "ETag", c.tag, "Last-Modified", c.modified, "Date", c.date))
		Equal(t, c.tag+" "+c.modified+" at "+c.date, version.Strong, c.strong)
	}
}

func TestAPartMustComeFromTheSameResourceUnlessAChecksumJudges(t *testing.T) {
	first := response(200, "ETag", `"opaque"`)
	first.Request = Get(t.Context(), "https://a/file?signature=1")
	for _, c := range []struct {
		url, host string
		same      bool
	}{
		{"https://a/file?signature=2", "", true},
		{"https://user:password@a/file#x", "A", true},
		{"https://a/other", "", false},
		{"https://b/file", "", false},
		{"https://b/file", "a", false},
		{"https://a:8443/file", "", false},
		{"https://a/file", "b", false},
	} {
		part := response(206, "ETag", `"opaque"`, "Content-Range", "bytes 5-9/10")
		part.Request = Get(t.Context(), c.url)
		part.Request.Host = c.host
		version, _ := resume.VersionOf(first)
		_, err := version.Continues(part, 5)
		Equal(t, c.url+" as "+c.host, err == nil, c.same)
		version.Checksummed = true
		_, err = version.Continues(part, 5)
		WantIs(t, err, nil)
	}
}

func TestARangeThatIsAllThereNeedsNoCloseNotify(t *testing.T) {
	for text, want := range map[string]error{"abc": nil, "ab": fault.ErrNoCloseNotify, "abcd": resume.ErrMismatch} {
		body := io.MultiReader(strings.NewReader(text), iotest.ErrReader(fault.ErrNoCloseNotify))
		_, err := io.ReadAll(resume.Span{Start: 2, End: 5, Total: 5}.Reader(body))
		WantIs(t, err, want)
	}
}
