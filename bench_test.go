package steady_test

import (
	"io"
	"net/http"
	"strconv"
	"testing"

	"github.com/steady/steady/capped"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

// BenchmarkRedirectAndCap shows what these two layers add to a request that is not redirected.
func BenchmarkRedirectAndCap(b *testing.B) {
	resp, body := &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"application/json"}}}, io.NopCloser(Endless('x'))
	rt := redirect.New(capped.New(RoundTripFunc(func(*http.Request) (*http.Response, error) {
		resp.Body = body
		return resp, nil
	})))
	for _, headers := range []int{0, 12} {
		req := Get(b.Context(), "http://example.com/")
		for i := range headers {
			req.Header.Set("X-"+strconv.Itoa(i), "value")
		}
		b.Run(strconv.Itoa(headers)+" headers", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = rt.RoundTrip(req)
			}
		})
	}
}
