package download_test

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/steady/steady/download"
	"github.com/steady/steady/internal/fault"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

func TestOnlyTheFileBecomesTheFile(t *testing.T) {
	for code, want := range map[int][]byte{200: small, 203: small, 201: nil, 202: nil, 204: nil, 205: nil, 206: nil, 207: nil, 226: nil, 299: nil, 416: nil} {
		server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
			status(code, "Content-Range", "bytes 0-999/1000")(w, r)
			_, _ = w.Write(small)
		})
		if err := fetch(t, server.URL, retries(2), want); want == nil {
			refusal, _ := errors.AsType[*retry.StatusError](err)
			Equal(t, "status", refusal.StatusCode, code)
		}
		Equal(t, "requests", server.Requests(), 1)
	}
}

// canned is an answer with any length and any end, as some transport may deliver it.
type canned struct {
	status  int
	length  int64
	body    string
	end     error
	headers []string
}

// playBack returns options whose client gives the answers in turn, and then the last one.
func playBack(opts download.Options, requests *int, answers ...canned) download.Options {
	opts.MaxRetries, opts.BaseDelay = 2, time.Microsecond
	opts.Client = &http.Client{Transport: RoundTripFunc(func(*http.Request) (*http.Response, error) {
		a := answers[min(*requests, len(answers)-1)]
		*requests++
		resp := &http.Response{StatusCode: a.status, ContentLength: a.length, Header: http.Header{}}
		resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(a.body), iotest.ErrReader(cmp.Or(a.end, io.EOF))))
		for pair := range slices.Chunk(a.headers, 2) {
			resp.Header.Set(pair[0], pair[1])
		}
		return resp, nil
	})}
	return opts
}

func TestHowTheEndOfABodyIsJudged(t *testing.T) {
	const all, half = "0123456789", "01234"
	v1, v2, ranges := []string{"ETag", `W/"1"`}, []string{"ETag", `W/"2"`}, []string{"ETag", `"1"`, "Accept-Ranges", "bytes"}
	rest := []string{"ETag", `"1"`, "Content-Range", "bytes 5-9/10"}
	cut, noAlert := io.ErrUnexpectedEOF, fault.ErrNoCloseNotify
	sized, summed := download.Options{Size: 10}, download.Options{SHA256: sum([]byte(all))}
	for name, c := range map[string]struct {
		opts     download.Options
		answers  []canned
		requests int
		want     string
		is       error
	}{
		"an earlier total is checked":   {answers: []canned{{200, 10, half, cut, nil}, {200, -1, half, nil, nil}, {200, -1, all, nil, nil}}, requests: 3, want: all},
		"to the last attempt":           {answers: []canned{{200, 10, half, cut, v1}, {200, -1, half, nil, v1}}, requests: 3, is: download.ErrSize},
		"though the validator is gone":  {answers: []canned{{200, 10, half, cut, v1}, {200, -1, half, nil, nil}}, requests: 3, is: download.ErrSize},
		"and after a misanswered Range": {answers: []canned{{200, 10, half, cut, ranges}, {416, 0, "", nil, nil}, {200, -1, half, nil, nil}}, requests: 4, is: download.ErrSize},
		"also one that a 416 gave":      {answers: []canned{{200, -1, half, cut, ranges}, {416, 0, "", nil, []string{"Content-Range", "bytes */10"}}, {200, -1, half, nil, nil}}, requests: 4, is: download.ErrSize},
		"or the answer's Content-Range": {answers: []canned{{200, -1, half, nil, []string{"Content-Range", "bytes 0-9/10"}}}, requests: 3, is: download.ErrSize},
		"unless there is a new length":  {answers: []canned{{200, 10, half, cut, nil}, {200, 5, half, nil, nil}}, requests: 2, want: half},
		"or another validator":          {answers: []canned{{200, 10, half, cut, v1}, {200, -1, half, nil, v2}}, requests: 2, want: half},
		"more than Content-Length":      {answers: []canned{{200, 5, all, nil, ranges}}, requests: 1, is: download.ErrSize},
		"more than that of a range":     {answers: []canned{{200, 10, half, cut, ranges}, {206, 5, all, nil, rest}}, requests: 2, is: download.ErrSize},
		"no close_notify":               {answers: []canned{{200, -1, all, noAlert, nil}}, requests: 3, is: noAlert},
		"but a Size":                    {opts: sized, answers: []canned{{200, -1, half, noAlert, nil}, {200, -1, all, noAlert, nil}}, requests: 2, want: all},
		"but a SHA256":                  {opts: summed, answers: []canned{{200, -1, half, noAlert, nil}, {200, -1, all, noAlert, nil}}, requests: 2, want: all},
		"but an earlier total":          {answers: []canned{{200, 10, half, cut, nil}, {200, -1, all, noAlert, nil}}, requests: 2, want: all},
		"but the length of a range":     {opts: summed, answers: []canned{{200, -1, half, noAlert, ranges}, {206, -1, all[5:], noAlert, rest}}, requests: 2, want: all},
	} {
		t.Run(name, func(t *testing.T) {
			var requests int
			var want []byte
			if c.is == nil {
				want = []byte(c.want)
			}
			WantIs(t, fetch(t, "https://a", playBack(c.opts, &requests, c.answers...), want), c.is)
			Equal(t, "requests", requests, c.requests)
		})
	}
}

func TestATLSBodyWithoutLengthOrCloseNotifyNeedsOtherProof(t *testing.T) {
	server := Script(t, TLS, func(c *Conn) {
		c.Request()
		c.Send("HTTP/1.0 200 OK\r\n\r\n" + string(small))
		_ = c.Raw.Close()
	})
	_, client := steadyClient(t)
	WantIs(t, fetch(t, server.URL, download.Options{Client: client}, nil), fault.ErrNoCloseNotify)
	_ = fetch(t, server.URL, download.Options{Client: client, Size: 1000}, small)
	_ = fetch(t, server.URL, download.Options{Client: client, SHA256: sum(small)}, small)
}
