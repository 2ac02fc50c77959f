package retry

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/resume"
	"github.com/steady/steady/internal/wire"
)

// versionFields are those that resume.VersionOf reads.
var versionFields = [...]string{"Etag", "Last-Modified", "Date", "Content-Encoding", "Content-Range"}

// savedHead is what tells the version of a 200's body. The caller may change the response,
// and parsing it costs several times the rest of the layer, so that waits until the body breaks.
type savedHead struct {
	values  [len(versionFields)]string
	request *http.Request
	arrived time.Time
}

func saveHead(resp *http.Response) savedHead {
	h := savedHead{request: resp.Request, arrived: time.Now()}
	for i, name := range versionFields {
		if values := resp.Header[name]; len(values) > 0 {
			h.values[i] = values[0]
		}
	}
	return h
}

// version returns nil unless a body of this length can be resumed.
func (h *savedHead) version(length int64) *resume.Version {
	header := http.Header{}
	for i, name := range versionFields {
		header.Set(name, h.values[i])
	}
	// Without the server's clock, an ETag is judged by ours as it stood then.
	if _, dated := wire.ParseDate(header.Get("Date")); !dated && header.Get("Etag") != "" {
		header.Set("Date", h.arrived.UTC().Format(http.TimeFormat))
	}
	version, resumable := resume.VersionOf(&http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: length, Request: h.request})
	if !resumable || !version.Strong {
		return nil
	}
	return &version
}
