package download_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/download"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// relabel has next's answer go out as a 200, less some headers.
type relabel struct {
	http.ResponseWriter
	drop []string
}

func (r relabel) WriteHeader(int) {
	for _, name := range r.drop {
		r.Header().Del(name)
	}
	r.ResponseWriter.WriteHeader(200)
}

func as200(next http.HandlerFunc, drop ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { next(relabel{w, drop}, r) }
}

func TestWhatBecomesOfTheBytesAfterEachAnswerToRange(t *testing.T) {
	good, changed, rest := serve(small, `"1"`), serve(other, `"2"`), "bytes=400-"
	dated := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(small))
	}
	unsizedRanges := func(w http.ResponseWriter, r *http.Request) {
		status(200, "ETag", `"1"`, "Accept-Ranges", "bytes")(w, r)
		_, _ = w.Write(small)
	}
	type answers = []http.HandlerFunc
	for name, c := range map[string]struct {
		first   http.HandlerFunc
		then    answers
		retries int
		sha     []byte
		ranges  []string
		want    []byte
	}{
		"206 continues":                  {good, answers{good}, 1, small, []string{"", rest}, small},
		"an old date is a validator":     {dated, answers{dated}, 1, nil, []string{"", rest}, small},
		"503 keeps the bytes":            {good, answers{status(503), good}, 2, nil, []string{"", rest, rest}, small},
		"a second cut keeps them too":    {good, answers{cutAfter(100, good), good}, 2, nil, []string{"", rest, "bytes=500-"}, small},
		"a short range costs no retry":   {good, answers{withHeader("Range", "bytes=400-499", good), good}, 1, nil, []string{"", rest, "bytes=500-"}, small},
		"a whole 200 is the new start":   {good, answers{changed}, 1, other, []string{"", rest}, other},
		"and brings its own validator":   {good, answers{cutAfter(7, changed), changed}, 2, other, []string{"", rest, "bytes=7-"}, other},
		"416 starts again":               {good, answers{status(416), good}, 1, small, []string{"", rest, ""}, small},
		"206 from the wrong offset":      {good, answers{withHeader("Range", "bytes=300-", good), good}, 1, small, []string{"", rest, ""}, small},
		"200 with only the slice":        {good, answers{as200(good), good}, 1, nil, []string{"", rest, ""}, small},
		"200 with an unlabelled slice":   {good, answers{as200(good, "Content-Range"), good}, 1, nil, []string{"", rest, ""}, small},
		"a slice of an unknown whole":    {unsizedRanges, answers{as200(good, "Content-Range"), good}, 1, nil, []string{"", rest, ""}, small},
		"204 is no file":                 {good, answers{status(204), good}, 2, nil, []string{"", rest}, nil},
		"If-Range is ignored":            {good, answers{withHeader("If-Range", "", changed)}, 1, nil, []string{"", rest, ""}, other},
		"a weak ETag starts again":       {serve(small, `W/"1"`), answers{serve(other, `W/"1"`)}, 1, nil, []string{"", ""}, other},
		"no Accept-Ranges starts again":  {as200(good, "Accept-Ranges"), answers{good}, 1, nil, []string{"", ""}, small},
		"a SHA-256 stands for validator": {serve(small, ""), answers{serve(small, "")}, 1, small, []string{"", rest}, small},
		"and exposes a mix":              {serve(small, ""), answers{serve(other, "")}, 1, small, []string{"", rest}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				server, opts := inTurn(append(answers{cutAfter(400, c.first)}, c.then...)...), retries(c.retries)
				_, opts.Client = steadyClient(t)
				if c.sha != nil {
					opts.SHA256 = sum(c.sha)
				}
				_ = fetch(t, Start(t, proto, server.serve).URL, opts, c.want)
				Equal(t, "ranges", server.asked(), c.ranges)
			})
		})
	}
}

func TestIfRangeCarriesOnlyAStrongValidator(t *testing.T) {
	const longAgo = "Mon, 01 Jan 1990 00:00:00 GMT"
	for tag, want := range map[string]string{`"1"`: `"1"`, `W/"1"`: "", "": longAgo} {
		var sent []string
		dated := func(w http.ResponseWriter, r *http.Request) {
			sent = append(sent, r.Header.Get("If-Range"))
			w.Header().Set("Last-Modified", longAgo)
			withHeader("If-Range", "", serve(small, tag))(w, r)
		}
		server, opts := inTurn(cutAfter(400, dated), dated), retries(1)
		opts.SHA256 = sum(small)
		_ = fetch(t, Start(t, Plain, server.serve).URL, opts, small)
		Equal(t, "Range, If-Range", append(server.asked(), sent...), []string{"", "bytes=400-", "", want})
	}
}

func TestAServerThatOnlyEverSendsASliceGivesAnError(t *testing.T) {
	server := Start(t, Plain, withHeader("Range", "bytes=0-9", as200(serve(small, `"1"`))))
	WantError(t, fetch(t, server.URL, retries(1), nil), "only a part")
	Equal(t, "requests", server.Requests(), 3)
}

func TestAByteThatWasHashedIsNeverOverwritten(t *testing.T) {
	allButTheEnd := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Accept-Ranges", "bytes")
		Cut(w, string(small))
	}
	server, dest := inTurn(allButTheEnd, serve(other, "")), newDest(t)
	url := Start(t, Plain, server.serve).URL
	for _, want := range []error{io.ErrUnexpectedEOF, nil} {
		_, err := download.File(t.Context(), url, dest, download.Options{Size: 1000, SHA256: sum(small), KeepPartial: true})
		WantIs(t, err, want)
	}
	Equal(t, "ranges", server.asked(), []string{"", "bytes=999-"})
	wantFolder(t, dest, small)
}

func TestTwoFilesThatShareAValidatorAreNotJoined(t *testing.T) {
	for _, tag := range []string{`"1-3e8"`, `"opaque"`} {
		server := inTurn(status(302, "Location", "/v1"), cutAfter(400, serve(small, tag)),
			status(302, "Location", "/v2"), serve(other, tag), status(302, "Location", "/v2"), serve(other, tag))
		base, opts := Base(), retries(1)
		opts.Client = &http.Client{Transport: RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			if err == nil {
				resp.Request = nil // As a transport may leave it.
			}
			return resp, err
		})}
		_ = fetch(t, Start(t, Plain, server.serve).URL+"/latest", opts, other)
	}
}

// fresh has next's file seem to have been written in the second of the answer.
func fresh(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		now := time.Now().UTC().Format(http.TimeFormat)
		w.Header()["Date"], w.Header()["Last-Modified"] = []string{now}, []string{now}
		next(w, r)
	}
}

func TestAFileThatWasJustWrittenIsNotJoinedByItsETag(t *testing.T) {
	server := inTurn(cutAfter(400, fresh(serve(small, `"1"`))), fresh(serve(other, `"1"`)))
	_ = fetch(t, Start(t, Plain, server.serve).URL, retries(1), other)
	Equal(t, "ranges", server.asked(), []string{"", ""})
	for sha, requests := range map[string]int{"": 1, sum(large): 4} {
		server := Start(t, Plain, fresh(serve(large, `"1"`)))
		_ = fetch(t, server.URL, download.Options{Connections: 4, SHA256: sha}, large)
		Equal(t, "requests", server.Requests(), requests)
	}
}

// garbling flips one bit of what it reads.
type garbling struct {
	net.Conn
	at int
}

func (c *garbling) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.at >= 0 && c.at < n {
		p[c.at] ^= 1
	}
	c.at -= n
	return n, err
}

func TestAGarbledTLSRecordIsATransportError(t *testing.T) {
	server, opts := Start(t, TLS, serve(large, `"1"`)), retries(1)
	var transport *steady.Transport
	transport, opts.Client = steadyClient(t)
	transport.Pool.Base.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return &garbling{conn, 300_000}, err
	}
	_ = fetch(t, server.URL, opts, large)
	Equal(t, "requests", server.Requests(), 2)
}

var large = content(3, 400_000)

func TestProgressHasNoTotalWhileItIsUnknown(t *testing.T) {
	var totals []int64
	_ = fetch(t, Start(t, Plain, unsized(small)).URL, download.Options{Progress: func(_, total int64) { totals = append(totals, total) }}, small)
	Equal(t, "totals", slices.Compact(totals), []int64{-1, 1000})
}

// hostile cuts, changes the file and misanswers Range, all by one seed.
type hostile struct {
	mu       sync.Mutex
	random   *rand.Rand
	versions [][]byte
	current  int
	tag      string // a format for the version's number
}

func (h *hostile) serve(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	if h.random.IntN(6) == 0 {
		h.current = h.random.IntN(len(h.versions))
	}
	data := h.versions[h.current]
	handler := serve(data, strings.ReplaceAll(h.tag, "#", fmt.Sprint(h.current)))
	if r.Header.Get("Range") != "" {
		handler = []http.HandlerFunc{
			withHeader("Range", "", handler), withHeader("If-Range", "", handler), as200(handler), status(416), status(503),
			withHeader("Range", fmt.Sprintf("bytes=%d-", h.random.IntN(len(data))), handler), handler,
		}[min(h.random.IntN(16), 6)]
	}
	if h.random.IntN(2) == 0 {
		handler = cutAfter(h.random.IntN(len(data)), handler)
	}
	h.mu.Unlock()
	handler(w, r)
}

func TestTheResultIsOneExactVersionOrAnErrorNeverAMix(t *testing.T) {
	versions := [][]byte{content(1, 70_000), content(2, 70_000), content(3, 66_001)}
	var servers sync.Map
	url := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		server, _ := servers.Load(r.URL.RawQuery)
		server.(http.HandlerFunc)(w, r) //nolint:forcetypeassert // Nothing else is stored.
	}).URL
	var seeds atomic.Uint64
	var workers sync.WaitGroup
	for range 8 {
		dest := newDest(t)
		workers.Go(func() {
			for seed := seeds.Add(1); seed <= 600; seed = seeds.Add(1) {
				random := rand.New(rand.NewPCG(seed, 1))
				opts := retries(random.IntN(5))
				opts.Connections, opts.KeepPartial = []int{1, 4}[seed%2], random.IntN(2) == 0
				allowed := versions
				if random.IntN(3) == 0 {
					opts.SHA256, allowed = sum(versions[0]), versions[:1]
				}
				unruly := &hostile{random: random, versions: versions, tag: []string{`"#"`, `"#"`, `"#"`, `W/"same"`, ""}[random.IntN(5)]}
				WantIs(t, os.WriteFile(dest, []byte("old"), 0o644), nil)
				servers.Store(fmt.Sprint(seed), http.HandlerFunc(unruly.serve))
				for call := range 3 { // Each call meets what the one before has kept.
					if call == 2 {
						servers.Store(fmt.Sprint(seed), serve(versions[0], `"0"`))
					}
					before, _ := os.ReadFile(dest)
					_, err := download.File(t.Context(), fmt.Sprint(url, "?", seed), dest, opts)
					got, _ := os.ReadFile(dest)
					if err != nil && !bytes.Equal(got, before) || err == nil && !slices.ContainsFunc(allowed, func(v []byte) bool { return bytes.Equal(v, got) }) {
						t.Errorf("seed %d: dest has %d wrong bytes after %v", seed, len(got), err)
					}
					if err == nil {
						break
					}
					if call == 2 && !errors.Is(err, download.ErrChecksum) { // Kept bytes may be of a version that only the checksum tells apart.
						t.Errorf("seed %d: %v from a good server", seed, err)
					}
				}
			}
		})
	}
	workers.Wait()
}
