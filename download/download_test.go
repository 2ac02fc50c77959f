package download_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	neturl "net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/capped"
	"github.com/steady/steady/download"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

func steadyClient(t *testing.T) (*steady.Transport, *http.Client) {
	client := &http.Client{Transport: Base()}
	t.Cleanup(client.CloseIdleConnections)
	return steady.Install(client), client
}

func unsized(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { Flush(w, string(data)) }
}

func TestAFileArrivesWholeAndReplacesDest(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		_, client := steadyClient(t)
		for _, size := range []int{0, 1, 3 << 20} {
			data := content(1, size)
			for _, handler := range []http.HandlerFunc{serve(data, `"1"`), unsized(data)} {
				url := Start(t, proto, handler).URL
				_ = fetch(t, url, download.Options{Client: client}, data)
				_ = fetch(t, url, download.Options{Client: client, Size: int64(size), SHA256: strings.ToUpper(sum(data)), Connections: 3, KeepPartial: true}, data)
			}
		}
	})
}

func TestTheBytesGoToPartFirstAndAStalePartIsRemoved(t *testing.T) {
	dest := newDest(t)
	for _, name := range []string{".part", ".part.json"} {
		WantIs(t, os.WriteFile(dest+name, other, 0o600), nil)
	}
	_, err := download.File(t.Context(), Start(t, Plain, serve(small[:10], "")).URL, dest, download.Options{Progress: func(done, _ int64) {
		wantFolder(t, dest, []byte("old"), ".part", ".part.lock")
		part, _ := os.ReadFile(dest + ".part")
		Equal(t, "part", part, small[:done])
	}})
	WantIs(t, err, nil)
	wantFolder(t, dest, small[:10])
}

func TestWhatIsRetriedAndWhatIsNot(t *testing.T) {
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		size     int64
		attempts int
		is       error
	}{
		"a transport error":           {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 0, 3, io.EOF},
		"any 5xx":                     {status(507), 0, 3, nil},
		"429":                         {status(429), 0, 3, nil},
		"shorter than Content-Length": {cutAfter(10, serve(small, "W/\"1\"")), 0, 3, io.ErrUnexpectedEOF},
		"shorter than Size":           {unsized(small), 1001, 3, download.ErrSize},
		"announced as shorter":        {serve(small, ""), 1001, 3, download.ErrSize},
		"404":                         {status(404), 0, 1, nil},
		"304":                         {status(304), 0, 1, nil},
		"longer than Size":            {unsized(small), 999, 1, download.ErrSize},
		"announced as longer":         {serve(small, ""), 999, 1, download.ErrSize},
		"another checksum":            {serve(other, ""), 0, 1, download.ErrChecksum},
	} {
		t.Run(name, func(t *testing.T) {
			server, opts := Start(t, Plain, c.handler), retries(2)
			_, opts.Client = steadyClient(t)
			opts.Size, opts.SHA256 = c.size, sum(small)
			err := fetch(t, server.URL, opts, nil)
			if _, isStatus := errors.AsType[*retry.StatusError](err); !isStatus {
				WantIs(t, err, c.is)
			}
			WantError(t, err, fmt.Sprintf("after %d attempt", c.attempts))
			Equal(t, "requests", server.Requests(), c.attempts)
		})
	}
}

func TestTheErrorNamesTheURLWithoutSecretsTheReasonAndTheAttempts(t *testing.T) {
	server := Start(t, Plain, cutAfter(10, serve(small, "")))
	signed := strings.Replace(server.URL, "//", "//user:secret@", 1) + "/big.iso?secret#secret"
	Equal(t, "message", fetch(t, signed, retries(2), nil).Error(), "download "+server.URL+"/big.iso failed after 3 attempts: body ended at 10 of 1000 bytes")
	Equal(t, "without retries", fetch(t, signed, retries(0), nil).Error(), "download "+server.URL+"/big.iso failed: body ended at 10 of 1000 bytes")
	server.Close()
	for _, url := range []string{signed, Start(t, Plain, status(302, "Location", signed)).URL, "http://[::1?secret", "ftp://a/?secret"} {
		text := fetch(t, url, retries(0), nil).Error()
		Equal(t, text, strings.Count(text, "secret"), 0)
	}
}

func TestPausesDoubleFromOneSecondToThirtyWhateverTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := inTurn(status(503, "Retry-After", "3"), status(503, "Retry-After", "999"), status(503))
		client := &http.Client{Transport: InMemory(t, server.serve)}
		steady.Install(client)
		_ = fetch(t, "http://a", download.Options{Client: client, MaxRetries: 70}, nil)
		var pauses []float64
		for i := range 7 {
			pauses = append(pauses, server.times[i+1].Sub(server.times[i]).Seconds())
		}
		Equal(t, "pauses", pauses, []float64{3, 30, 4, 8, 16, 30, 30})
		Equal(t, "attempts", len(server.times), 71)
	})
}

func TestTimeoutCoversTheWholeCallAndNoPauseOutlastsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := inTurn(status(503), status(503), stallAfter(1, serve(small, "")))
		opts := download.Options{Client: &http.Client{Transport: InMemory(t, server.serve)}, MaxRetries: 9, Timeout: 2 * time.Second}
		began := time.Now()
		WantError(t, fetch(t, "http://a", opts, nil), "after 2 attempts: status 503")
		WantIs(t, fetch(t, "http://a", opts, nil), context.DeadlineExceeded)
		Equal(t, "time", time.Since(began), 3*time.Second)
	})
}

func TestSilenceFailsTheAttemptButATrickleDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
		trickle := func(w http.ResponseWriter, r *http.Request) {
			status(206, "ETag", `"1"`, "Content-Range", "bytes 990-999/1000")(w, r)
			for _, b := range small[990:] {
				time.Sleep(59 * time.Second)
				Flush(w, string([]byte{b}))
			}
		}
		server := inTurn(silent, stallAfter(990, serve(small, `"1"`)), trickle, silent)
		opts := retries(2)
		opts.Client = &http.Client{Transport: InMemory(t, server.serve)}
		_ = fetch(t, "http://a", opts, small)
		err := fetch(t, "http://a", opts, nil)
		WantError(t, err, "stalled: no byte for 1m0s")
		WantIs(t, err, retry.ErrStalled)
		opts.StallTimeout, opts.Timeout = -1, time.Hour
		WantError(t, fetch(t, "http://a", opts, nil), "1 attempt: context deadline exceeded")
	})
}

func TestATrickleInsideOneLargeChunkIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dripping := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go func() {
				defer server.Close()
				_, _ = server.Read(make([]byte, 1000))
				_, _ = io.WriteString(server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3e8\r\n")
				for piece := range slices.Chunk(small, 20) {
					time.Sleep(10 * time.Second)
					_, _ = server.Write(piece)
				}
				_, _ = io.WriteString(server, "\r\n0\r\n\r\n")
			}()
			return client, nil
		}}
		for _, transport := range []http.RoundTripper{dripping, pool.From(dripping)} {
			_ = fetch(t, "http://a", download.Options{Client: &http.Client{Transport: transport}}, small)
		}
	})
}

func TestDisableTurnsOffADownloadsRetries(t *testing.T) {
	server := Start(t, Plain, status(503))
	_, err := download.File(retry.Disable(t.Context()), server.URL, newDest(t), retries(2))
	WantError(t, err, "after 1 attempt")
}

func TestASenselessContentRangeOnAWholeFileIsIgnored(t *testing.T) {
	for _, text := range []string{"bytes 0-999/1000", "bytes 0-1000/1000", "bytes 0-999/*", "0-999/1000"} {
		_ = fetch(t, Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Range", text)
			Say(string(small))(w, r)
		}).URL, download.Options{}, small)
	}
}

func TestTheBytesAreStoredAndHashedAsSent(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") != "identity" || r.Header.Get("Token") != "t" || r.Host != "inner" {
			t.Errorf("the request had %v", r.Header)
		}
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(small)
	})
	_ = fetch(t, server.URL, download.Options{SHA256: sum(small), Header: http.Header{"token": {"t"}, "accept-encoding": {"gzip"}, "Host": {"inner"}}}, small)
}

func TestOnlyWithLimitCapsADownload(t *testing.T) {
	s, client := steadyClient(t)
	s.Capped.MaxBody = 10
	for _, handler := range []http.HandlerFunc{serve(small, ""), unsized(small)} {
		url := Start(t, Plain, handler).URL
		_ = fetch(t, url, download.Options{Client: client}, small)
		_, err := download.File(capped.WithLimit(t.Context(), 999), url, newDest(t), retries(1))
		WantIs(t, err, capped.ErrBodyTooLarge)
	}
}

// toMirror redirects to another host, which must get none of these headers.
func toMirror(t *testing.T, secrets ...string) string {
	mirror := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		for _, name := range secrets {
			if r.Header.Get(name) != "" {
				t.Errorf("the mirror got %s", name)
			}
		}
		serve(small, "")(w, r)
	})
	return Start(t, Plain, status(302, "Location", strings.Replace(mirror.URL, "127.0.0.1", "localhost", 1))).URL
}

func TestRedirectsReplaceADefaultPolicyButNeverLoosenOneThatWasSet(t *testing.T) {
	url := toMirror(t)
	s, checked := steadyClient(t)
	for _, client := range []*http.Client{nil, {Transport: Base()}, checked, {Transport: s}, steady.New().Client()} {
		_ = fetch(t, url, download.Options{Client: client}, small)
		_ = fetch(t, url, download.Options{Client: client, Redirects: redirect.AnyHost(1)}, small)
		for _, policy := range []redirect.Policy{redirect.Never(), redirect.SameHost(10)} {
			WantIs(t, fetch(t, url, download.Options{Client: client, Redirects: policy}, nil), redirect.ErrPolicy)
			_, err := download.File(redirect.WithPolicy(t.Context(), policy), url, newDest(t), download.Options{Client: client})
			WantIs(t, err, redirect.ErrPolicy)
			_, err = download.File(redirect.WithPolicy(t.Context(), redirect.AnyHost(5)), url, newDest(t), download.Options{Client: client, Redirects: policy})
			WantIs(t, err, redirect.ErrPolicy)
		}
	}
	s.Redirect.Policy = redirect.SameHost(3)
	for _, client := range []*http.Client{checked, {Transport: s}} {
		WantIs(t, fetch(t, url, download.Options{Client: client, Redirects: redirect.AnyHost(10)}, nil), redirect.ErrPolicy)
	}
	WantIs(t, fetch(t, Start(t, Plain, status(302, "Location", "/")).URL, retries(2), nil), redirect.ErrTooMany)
}

func TestCredentialsDoNotFollowARedirectToAnotherHost(t *testing.T) {
	header := http.Header{"Authorization": {"a"}, "private-token": {"b"}, "X-Api-Key": {"c"}, "X-Tenant": {"d"}}
	for _, client := range []*http.Client{nil, {Transport: Base()}} {
		_ = fetch(t, toMirror(t, "Authorization", "Private-Token", "X-Api-Key"), download.Options{Client: client, Header: header}, small)
	}
	s, checked := steadyClient(t)
	s.Redirect.SensitiveHeaders = []string{"x-tenant"}
	for _, client := range []*http.Client{checked, {Transport: s}} {
		_ = fetch(t, toMirror(t, "Authorization", "Private-Token", "X-Tenant"), download.Options{Client: client, Header: header}, small)
	}
}

func TestARequestThatMiddlewareMakesKeepsItsOwnRetriesCapAndPolicy(t *testing.T) {
	s, tokens := steadyClient(t)
	s.Capped.MaxBody, s.Retry.BaseDelay = 10, time.Microsecond
	flaky, huge, moved := Start(t, Plain, inTurn(status(503), Say("token")).serve).URL, Start(t, Plain, serve(small, "")).URL, toMirror(t)
	client := &http.Client{Transport: RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		Want(t, 200, "token")(tokens.Do(Get(req.Context(), flaky)))
		_, err := Text(tokens.Do(Get(req.Context(), huge)))
		WantIs(t, err, capped.ErrBodyTooLarge)
		Want(t, 302, "")(tokens.Do(Get(req.Context(), moved)))
		return s.RoundTrip(req)
	})}
	_ = fetch(t, Start(t, Plain, serve(small, "")).URL, download.Options{Client: client}, small)
}

func TestATrackerSeesEachAttemptAndItsAddress(t *testing.T) {
	_, client := steadyClient(t)
	for _, client := range []*http.Client{nil, client, {Transport: Base()}} {
		url, opts := Start(t, Plain, inTurn(status(503), cutAfter(10, serve(small, `"1"`)), serve(small, `"1"`)).serve).URL, retries(2)
		opts.Client = client
		ctx, tracker := retry.Track(t.Context())
		_, err := download.File(ctx, url, newDest(t), opts)
		WantIs(t, err, nil)
		var story []string
		for _, a := range tracker.History() {
			story = append(story, fmt.Sprint("http://", a.Address, " ", a.StatusCode, a.Err != nil))
		}
		Equal(t, "history", story, []string{url + " 503 true", url + " 200 true", url + " 206 false"})
	}
}

func TestANameThatDoesNotExistIsRetried(t *testing.T) {
	var lookups atomic.Int32
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		lookups.Add(1)
		return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "no such host", Name: "a", IsNotFound: true}}
	}}
	opts := retries(2)
	opts.Client = &http.Client{Transport: base}
	steady.Install(opts.Client)
	WantError(t, fetch(t, "http://a", opts, nil), "after 3 attempts")
	Equal(t, "look-ups", lookups.Load(), 3)
}

func TestAChecksumIsAcceptedAsToolsWriteIt(t *testing.T) {
	url, hex := Start(t, Plain, serve(small, "")).URL, sum(small)
	for _, form := range []string{
		"sha256:#", " SHA256: #\r\n", "sha-256=#", "#  file.iso\n", "# *a: b=c", "#\t-", `\#  a\nb`, "SHA256 (a=b: c) = #", "SHA2-256(file)= #",
	} {
		_ = fetch(t, url, download.Options{SHA256: strings.Replace(form, "#", hex, 1)}, small)
		WantIs(t, fetch(t, url, download.Options{SHA256: strings.Replace(form, "#", sum(other), 1)}, nil), download.ErrChecksum)
	}
	for _, form := range []string{"sha256:", "sha512:#", "#0", "#  a\n#  b", "sha256:# x", "file #"} {
		WantError(t, fetch(t, url, download.Options{SHA256: strings.ReplaceAll(form, "#", hex)}, nil), "64 hex digits")
	}
}

func TestNoRequestIsMadeForAFileThatIsAlreadyThere(t *testing.T) {
	server, dest := Start(t, Plain, serve(large, "")), newDest(t)
	var last [2]int64
	opts := download.Options{SHA256: sum(large), Progress: func(done, total int64) { last = [2]int64{done, total} }}
	for range 2 {
		last = [2]int64{}
		WantIs(t, os.WriteFile(dest+".part", other, 0o600), nil)
		size, err := download.File(t.Context(), server.URL, dest, opts)
		WantIs(t, err, nil)
		wantFolder(t, dest, large)
		Equal(t, "size, progress, requests", []int64{size, last[0], last[1], int64(server.Requests())}, []int64{400_000, 400_000, 400_000, 1})
	}
	opts.Size = 7
	_, err := download.File(t.Context(), server.URL, dest, opts)
	WantIs(t, err, download.ErrSize)
}

func TestEachAttemptStartsAtTheOriginalURL(t *testing.T) {
	var issued atomic.Int32
	files := inTurn(cutAfter(10, serve(small, `"1"`)), serve(small, `"1"`))
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "":
			http.Redirect(w, r, fmt.Sprint("/?", issued.Add(1)), http.StatusFound)
		case fmt.Sprint(len(files.asked()) + 1):
			files.serve(w, r)
		default:
			w.WriteHeader(403)
		}
	})
	_ = fetch(t, server.URL, retries(1), small)
	Equal(t, "ranges", files.asked(), []string{"", "bytes=10-"})
}

func TestBadOptionsAreRefusedBeforeAnyRequest(t *testing.T) {
	server := Start(t, Plain, serve(small, ""))
	for phrase, opts := range map[string]download.Options{
		"64 hex": {SHA256: "abc"}, "SHA256": {SHA256: " "}, "Size": {Size: -1}, "Timeout": {Timeout: -1}, "MaxRetries": {MaxRetries: -1},
		"BaseDelay": {BaseDelay: -1}, "MaxDelay": {MaxDelay: -1}, "-1 Connections": {Connections: -1}, "65 Connections": {Connections: 65},
		"Range": {Header: http.Header{"range": {"bytes=1-"}}}, "invalid header": {Header: http.Header{"A": {"\n"}}}, "AnyHost(-1)": {Redirects: redirect.AnyHost(-1)},
	} {
		WantError(t, fetch(t, server.URL, opts, nil), phrase)
	}
	Equal(t, "requests", server.Requests(), 0)
}

func ExampleFile() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "test") }))
	defer server.Close()
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)

	size, err := download.File(context.Background(), server.URL, filepath.Join(folder, "tool.tar.gz"), download.Options{
		SHA256:      "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
		MaxRetries:  3,
		KeepPartial: true,
	})
	fmt.Println(size, err)
	// Output: 4 <nil>
}

func TestRedirectsKeepTheContextsPolicyFromTheClient(t *testing.T) {
	url := toMirror(t)
	s, checked := steadyClient(t)
	get := func(client *http.Client, inContext, option redirect.Policy) error {
		_, err := download.File(redirect.WithPolicy(t.Context(), inContext), url, newDest(t), download.Options{Client: client, Redirects: option})
		return err
	}
	for _, client := range []*http.Client{nil, checked, {Transport: s}} {
		WantIs(t, get(client, redirect.Never(), redirect.AnyHost(5)), nil)
	}
	s.Redirect.Policy = redirect.SameHost(3)
	for _, client := range []*http.Client{checked, {Transport: s}} {
		WantIs(t, get(client, redirect.AnyHost(5), redirect.AnyHost(5)), redirect.ErrPolicy)
		WantIs(t, get(client, redirect.AnyHost(5), redirect.Policy{}), nil)
	}
}

func TestThePoolsMarkIsTakenOffAnError(t *testing.T) {
	marking := RoundTripFunc(func(*http.Request) (*http.Response, error) { return nil, layer.MarkRerouted(nil, io.ErrUnexpectedEOF) })
	for _, transport := range []http.RoundTripper{marking, steady.Wrap(marking)} {
		failure, _ := errors.AsType[*neturl.Error](fetch(t, "http://a", download.Options{Client: &http.Client{Transport: transport}}, nil))
		Equal(t, "the cause is bare", failure.Err == io.ErrUnexpectedEOF, true) //nolint:errorlint // Programs compare it so.
	}
}
