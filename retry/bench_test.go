package retry_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

// BenchmarkRoundTrip is the layer's own cost for a request that succeeds.
func BenchmarkRoundTrip(b *testing.B) {
	validated := http.Header{"Etag": {`"25a19080-1a"`}, "Last-Modified": {longAgo}, "Date": {time.Now().UTC().Format(http.TimeFormat)}}
	for _, c := range []struct {
		name   string
		header http.Header
		policy retry.Policy
	}{
		{"plain", http.Header{}, retry.Policy{MaxRetries: 2}},
		{"resumable", validated, retry.Policy{MaxRetries: 2}},
		{"timed", http.Header{}, retry.Policy{MaxRetries: 2, AttemptTimeout: time.Minute, StallTimeout: time.Minute}},
		{"hedged", http.Header{}, retry.Policy{MaxRetries: 2, HedgeAfter: time.Minute}},
	} {
		b.Run(c.name, func(b *testing.B) {
			resp, body := new(http.Response), io.NopCloser(Endless('x'))
			r := &retry.Transport{Policy: c.policy, Next: RoundTripFunc(func(req *http.Request) (*http.Response, error) {
				*resp = http.Response{StatusCode: 200, Header: c.header, ContentLength: 26, Body: body, Request: req}
				return resp, nil
			})}
			req := Get(b.Context(), "http://example.com/a/path")
			b.ReportAllocs()
			for b.Loop() {
				resp, err := r.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				_ = resp.Body.Close()
			}
		})
	}
}
