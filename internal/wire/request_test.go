package wire_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steady/steady/internal/wire"
)

// draft is the text that a caller can put into a request.
type draft struct {
	method, host, path, query, opaque, name, value, trailerName, trailerValue, body string
	chunked, proxied                                                                bool
}

func (d draft) request() *http.Request {
	req := &http.Request{
		Method: d.method, Host: d.host, Header: http.Header{d.name: {d.value, "second"}, "Accept": {"*/*"}},
		URL:   &url.URL{Scheme: "http", Host: "example.com", Path: d.path, RawQuery: d.query, Opaque: d.opaque},
		Close: len(d.body)%2 == 1,
	}
	if d.body != "" || d.chunked {
		req.Body, req.ContentLength = io.NopCloser(strings.NewReader(d.body)), int64(len(d.body))
	}
	if d.chunked {
		req.TransferEncoding, req.Trailer = []string{"chunked"}, http.Header{d.trailerName: {d.trailerValue}}
	}
	return req
}

func writeOurs(d draft) ([]byte, error) {
	req := d.request()
	var header wire.Header
	if err := wire.Validate(req, &header); err != nil {
		return nil, err
	}
	head, err := wire.AppendHead(nil, req, &header, wire.Envelope{Length: req.ContentLength, Chunked: d.chunked, Close: req.Close, Proxied: d.proxied})
	out, buf := bytes.NewBuffer(head), make([]byte, 2*len(d.body)+256)
	switch {
	case err != nil:
	case d.chunked:
		err = wire.WriteChunked(out, req.Body, &req.Trailer, buf)
	case req.Body != nil:
		err = wire.WriteSized(out, req.Body, req.ContentLength, buf)
	}
	return out.Bytes(), err
}

func compareWriters(t *testing.T, d draft) {
	t.Helper()
	ours, err := writeOurs(d)
	if err != nil {
		if d.method == http.MethodConnect && d.path == "" {
			return // The query is not sent, so net/http does not look at it.
		}
		// Request.Write leaves validation to the transport, which must refuse it too.
		if _, err := refusingTransport(d.proxied).RoundTrip(d.request()); err == nil && wire.Validate(withoutTrailer(d), new(wire.Header)) != nil {
			t.Fatalf("%+v: only we refuse it", d)
		}
		return
	}
	wantOneRequest(t, d, ours)
	if canonical := http.CanonicalHeaderKey(d.name); canonical != d.name && slices.Contains([]string{"Host", "Content-Length", "Transfer-Encoding"}, canonical) ||
		strings.EqualFold(d.name, "Connection") || len(d.body) > 16<<10 {
		return // net/http would frame the request twice, reads only a first value, or cuts other chunks.
	}
	var theirs bytes.Buffer
	write := map[bool]func(*http.Request, io.Writer) error{true: (*http.Request).WriteProxy, false: (*http.Request).Write}[d.proxied]
	if err := write(d.request(), &theirs); err != nil {
		t.Fatalf("%+v: only net/http refuses it: %v", d, err)
	}
	if diff := cmp.Diff(theirs.String(), string(ours)); diff != "" {
		t.Fatalf("%+v (-net/http +ours):\n%s", d, diff)
	}
}

func withoutTrailer(d draft) *http.Request {
	d.chunked = false
	return d.request()
}

// refusingTransport is net/http's, connected to a server in memory that accepts anything.
func refusingTransport(proxied bool) *http.Transport {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			if _, err := server.Read(make([]byte, 1<<20)); err == nil {
				go io.Copy(io.Discard, server) //nolint:errcheck // It ends with the pipe.
				_, _ = io.WriteString(server, "HTTP/1.1 204 None\r\n\r\n")
			}
		}()
		return client, nil
	}}
	if proxied {
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy"})
	}
	return transport
}

// wantOneRequest checks that the caller's text added no line, and that a server finds nothing behind the body.
func wantOneRequest(t *testing.T, d draft, written []byte) {
	t.Helper()
	head, _, _ := strings.Cut(string(written), "\r\n\r\n")
	for _, line := range strings.Split(head, "\r\n")[1:] {
		name, _, _ := strings.Cut(line, ": ")
		ours := slices.Contains(strings.Fields("Host User-Agent Connection Content-Length Transfer-Encoding Trailer Accept"), name)
		if strings.ContainsAny(line, "\r\n") || !ours && name != d.name {
			t.Fatalf("%+v: stray line %q", d, line)
		}
	}
	in := bufio.NewReader(bytes.NewReader(written))
	if req, err := http.ReadRequest(in); err == nil {
		body, err := io.ReadAll(req.Body)
		if rest, _ := io.ReadAll(in); err == nil && (string(body) != d.body || len(rest) > 0) {
			t.Fatalf("%+v: a server reads the body %q, and then %q", d, body, rest)
		}
	}
}

func TestRequestsAreWrittenAsNetHTTPWritesThemAndNeverSplit(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	text := func(choices ...string) string {
		if s := pick(r, choices...); r.IntN(25) > 0 {
			return s
		}
		return choices[0] + pick(r, "\r\nEvil: 1", "\nEvil: 1", "\r\n\r\nGET / HTTP/1.1\r\n\r\n", "\x00", " x", "\r")
	}
	for range 4000 {
		compareWriters(t, draft{
			method: text("GET", "", "POST", "PUT", "CONNECT", "patch"), host: text("", "a.example:81", "bücher.example", "[fe80::1%eth0]:80", "/run/socket"),
			path: text("/", "", "/a b/é", "*"), query: text("", "a=b&c=%20"), opaque: text("", "", "", "//other/x"),
			name:  text("X-A", "x-lower", "User-Agent", "Host", "content-length", "transfer-encoding", "Trailer"),
			value: text("v", "", " padded\t", "3", "chunked"), trailerName: text("Sum", "sum", "Content-Length"), trailerValue: text("1", ""),
			body: text("", "hello", "GET / HTTP/1.1\r\n\r\n"), chunked: r.IntN(3) == 0, proxied: r.IntN(3) == 0,
		})
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("POST", "host", "/path", "q=1", "", "Name", "value", "Sum", "1", "body", true, false)
	f.Fuzz(func(t *testing.T, method, host, path, query, opaque, name, value, trailerName, trailerValue, body string, chunked, proxied bool) {
		compareWriters(t, draft{method, host, path, query, opaque, name, value, trailerName, trailerValue, body, chunked, proxied})
	})
}
