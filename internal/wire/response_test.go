package wire_test

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/textproto"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steady/steady/internal/wire"
)

// reading is everything that a caller can see of a response.
type reading struct {
	HeadRefused, BodyRefused bool
	Status, Proto            string
	Code, Major, Minor       int
	Header, Trailer          http.Header
	Length                   int64
	Coding                   []string
	Close                    bool
	Body                     string
}

func see(resp *http.Response, body []byte, err error) reading {
	r := reading{
		Status: resp.Status, Proto: resp.Proto, Code: resp.StatusCode, Major: resp.ProtoMajor, Minor: resp.ProtoMinor,
		Header: resp.Header, Length: resp.ContentLength, Coding: resp.TransferEncoding, Close: resp.Close, BodyRefused: err != nil,
	}
	if resp.Request.Method == http.MethodHead {
		r.Close = false // net/http's depends on a length that HEAD does not use.
	}
	if err == nil {
		r.Body, r.Trailer = string(body), resp.Trailer
	}
	return r
}

func readTheirs(input []byte, method string) reading {
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(input)), &http.Request{Method: method})
	if err != nil {
		return reading{HeadRefused: true}
	}
	body, err := io.ReadAll(resp.Body)
	return see(resp, body, err)
}

// pieces yields its input in two reads at least, or a byte at a time if first is 0.
type pieces struct {
	data  []byte
	first int
}

func (p *pieces) Len() int {
	if p.first > 0 {
		return min(p.first, len(p.data))
	}
	if p.first == 0 {
		return min(1, len(p.data))
	}
	return len(p.data)
}

func (p *pieces) Read(b []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	n := copy(b, p.data[:p.Len()])
	if p.data = p.data[n:]; p.first > 0 {
		if p.first -= n; p.first == 0 {
			p.first = -1
		}
	}
	return n, nil
}

func readOurs(input []byte, method string, split int) reading {
	var scanner wire.HeadScanner
	arrived, length := split, 0
	for ; ; arrived = map[bool]int{true: arrived + 1, false: len(input)}[split == 0] {
		var err error
		if length, err = scanner.Scan(input[:arrived]); err != nil || length == 0 && arrived == len(input) {
			return reading{HeadRefused: true}
		} else if length > 0 {
			break
		}
	}
	resp := &http.Response{Request: &http.Request{Method: method}}
	shape, err := wire.ParseHead(resp, string(input[:length]))
	if err != nil {
		return reading{HeadRefused: true}
	}
	rest := &pieces{data: input[length:], first: split - length}
	if split == 0 {
		rest.first = 0
	}
	body := wire.NewBodyReader(rest, shape, 0)
	defer body.Free()
	data, err := io.ReadAll(&body)
	if resp.Trailer == nil {
		resp.Trailer = body.Trailer
	} else {
		maps.Copy(resp.Trailer, body.Trailer)
	}
	return see(resp, data, err)
}

// hidesCoding reports whether net/http passes off as content the body of an HTTP/1.0 response with a transfer coding.
func hidesCoding(input []byte, theirs reading, head bool) bool {
	if theirs.HeadRefused || theirs.Coding != nil || head || theirs.Code/100 == 1 || theirs.Code == 204 || theirs.Code == 304 {
		return false
	}
	lines := textproto.NewReader(bufio.NewReader(bytes.NewReader(input)))
	_, _ = lines.ReadLine()
	header, _ := lines.ReadMIMEHeader()
	codings := header["Transfer-Encoding"]
	return len(codings) > 1 || len(codings) == 1 && !strings.EqualFold(codings[0], "identity")
}

func compareReaders(t *testing.T, input []byte, head bool) {
	t.Helper()
	method := map[bool]string{true: "HEAD", false: "GET"}[head]
	want := readTheirs(input, method)
	if hidesCoding(input, want, head) {
		want = reading{HeadRefused: true}
	}
	for split := 0; split <= len(input); split += 1 + len(input)/400 {
		if got := readOurs(input, method, split); !reflect.DeepEqual(want, got) {
			t.Fatalf("%s %q, split at %d (-net/http +ours):\n%s", method, input, split, cmp.Diff(want, got))
		}
	}
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

// sloppyResponse is a response as servers, good and bad, write them.
func sloppyResponse(r *rand.Rand) []byte {
	end := func() string { return pick(r, "\r\n", "\r\n", "\r\n", "\n") }
	var b strings.Builder
	b.WriteString(pick(r, "HTTP/1.1", "HTTP/1.1", "HTTP/1.1", "HTTP/1.0", "HTTP/2.0", "HTTP/0.9") + pick(r, " ", " ", "  "))
	b.WriteString(pick(r, "200", "200", "200", "204", "304", "404", "101", "999") + pick(r, " OK", "", " ", " Très  bien ") + end())
	for range r.IntN(6) {
		name, value, _ := strings.Cut(pick(r, "Content-Length=5", "Content-Length=0", "Content-Length=05", "Transfer-Encoding=chunked",
			"Transfer-Encoding=Chunked", "Connection=close", "Connection=keep-alive", "Connection=a, Close", "Trailer=sum, ,x-b", "Pragma=no-cache",
			"Cache-Control=private", "Set-Cookie=a=b", "ETag=\"é\"", "Empty=", "Two Words=x", "Folded=a\r\n \t b\n\t"), "=")
		b.WriteString(pick(r, name, name, strings.ToLower(name), strings.ToUpper(name)) + pick(r, ": ", ": ", ":", ":\t ", " : ", ":\r\n "))
		b.WriteString(value + pick(r, "", "", " \t") + end())
	}
	b.WriteString(end() + pick(r, "", "hello", "hello, and more", "5\r\nhello\r\n0\r\n\r\n", "2;x=y\r\nhe\r\n3 \r\nllo\r\n0\r\nSum: 1\r\nx-c:\r\n 2\r\n\r\nmore"))
	out := []byte(b.String())
	if r.IntN(3) == 0 {
		out[r.IntN(len(out))] = pick(r, "\x00", "\r", "\n", " ", ":", "\x7f", "\xff", "+", "-")[0]
	}
	if r.IntN(10) == 0 {
		out = out[:r.IntN(len(out))]
	}
	return out
}

func TestResponsesAreReadAsNetHTTPReadsThemAtEverySplit(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for i := range 1500 {
		compareReaders(t, sloppyResponse(r), i%8 == 0)
	}
}

func FuzzResponse(f *testing.F) {
	r := rand.New(rand.NewPCG(3, 4))
	for i := range 40 {
		f.Add(sloppyResponse(r), i%8 == 0)
	}
	f.Fuzz(compareReaders)
}
