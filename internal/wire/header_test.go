package wire_test

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steady/steady/internal/wire"
)

func TestAHeaderThatServedOtherRequestsWritesWhatANewOneDoes(t *testing.T) {
	names := []string{"Accept", "accept", "Authorization", "User-Agent", "Bad Name"}
	values := [][]string{nil, {""}, {"a"}, {"b", "c"}, {"d", "e\r\nX: y"}}
	write := func(req *http.Request, header *wire.Header) string {
		if wire.Validate(req, header) != nil {
			return "refused"
		}
		head, err := wire.AppendHead(nil, req, header, wire.Envelope{})
		if err != nil {
			t.Fatal(err)
		}
		return string(head)
	}
	random := rand.New(rand.NewPCG(1, 2))
	var reused wire.Header
	for range 5000 {
		req := &http.Request{URL: &url.URL{Scheme: "http", Host: "example.com"}, Header: http.Header{}}
		for range random.IntN(4) {
			req.Header[names[random.IntN(len(names))]] = values[random.IntN(len(values))]
		}
		if diff := cmp.Diff(write(req, new(wire.Header)), write(req, &reused)); diff != "" {
			t.Fatalf("%q (-new +reused):\n%s", req.Header, diff)
		}
		if random.IntN(2) == 0 {
			reused.Reset()
		}
	}
}
