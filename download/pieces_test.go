package download_test

import (
	"encoding/pem"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/download"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestRangesAreFetchedSideBySideAndEachIsRetriedAlone(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		var together sync.WaitGroup
		together.Add(4)
		good := serve(large, `"1"`)
		meet := func(w http.ResponseWriter, r *http.Request) {
			good(&cutter{w, 50_000, func() { together.Done(); together.Wait() }}, r)
		}
		server, opts := inTurn(meet, meet, meet, meet, good), retries(1)
		_, opts.Client = steadyClient(t)
		var reported []int64
		opts.Connections, opts.SHA256, opts.Progress = 4, sum(large), func(done, total int64) { reported = append(reported, done*400_000/total) }
		_ = fetch(t, Start(t, proto, server.serve).URL, opts, large)
		Equal(t, "requests", len(server.asked()), 8)
		Equal(t, "progress only rises", slices.IsSorted(reported), true)
		Equal(t, "first and last progress", []int64{reported[0], reported[len(reported)-1]}, []int64{0, 400_000})
	})
}

func TestOneStreamWhereTheServerHasNoRangesOrNoProofOfTheVersion(t *testing.T) {
	for _, handler := range []http.HandlerFunc{serve(large, ""), serve(large, `W/"1"`), as200(serve(large, `"1"`), "Accept-Ranges")} {
		server := Start(t, Plain, handler)
		_ = fetch(t, server.URL, download.Options{Connections: 4, SHA256: sum(large)}, large)
		Equal(t, "requests", server.Requests(), 1)
	}
}

func TestFallingBackToOneConnectionCostsNoRetry(t *testing.T) {
	next := content(4, 400_000)
	for _, then := range []http.HandlerFunc{serve(next, `"2"`), withHeader("If-Range", "", serve(next, `"2"`)), withHeader("Range", "", serve(next, `"1"`))} {
		_ = fetch(t, Start(t, Plain, inTurn(serve(large, `"1"`), then).serve).URL, download.Options{Connections: 4}, next)
	}
}

func TestARangeThatWaitsForTheClientsConnectionHasNotStalled(t *testing.T) {
	for _, install := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			base := InMemory(t, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(40 * time.Second)
				serve(large, `"1"`)(w, r)
			})
			base.MaxConnsPerHost = 1
			client := &http.Client{Transport: base}
			if install {
				steady.Install(client).Pool.Logger = slog.New(slog.DiscardHandler)
			}
			var restarts int
			_ = fetch(t, "http://a", download.Options{Client: client, Connections: 8, Progress: func(done, _ int64) {
				if done == 0 {
					restarts++
				}
			}}, large)
			Equal(t, "starts", restarts, 1)
		})
	}
}

func TestARefusedSecondTransferLeavesTheFirstToBringTheFile(t *testing.T) {
	good := serve(large, `"1"`)
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for name, answers := range map[string][]http.HandlerFunc{
		"403": {good, status(403)}, "503": {good, status(503)}, "429": {good, status(429, "Retry-After", "30")},
		"a closed connection": {good, hangUp}, "the third": {good, good, status(503)},
	} {
		t.Run(name, func(t *testing.T) {
			for _, sha := range []string{"", sum(large)} {
				synctest.Test(t, func(t *testing.T) {
					var reported []int64
					began := time.Now()
					_ = fetch(t, "http://a", download.Options{
						Client: &http.Client{Transport: InMemory(t, inTurn(answers...).serve)}, Connections: 4, SHA256: sha,
						Progress: func(done, _ int64) { reported = append(reported, done) },
					}, large)
					Equal(t, "time", time.Since(began), 0)
					Equal(t, "progress only rises", slices.IsSorted(reported), true)
				})
			}
		})
	}
}

func TestARefusalThatComesAfterTheFirstTransferEndedCostsNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := serve(large, `"1"`)
		server := inTurn(good, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(5 * time.Second)
			status(503, "Retry-After", "7")(w, r)
		}, good)
		_ = fetch(t, "http://a", download.Options{Client: &http.Client{Transport: InMemory(t, server.serve)}, Connections: 2}, large)
		Equal(t, "ranges", server.asked(), []string{"", "bytes=200000-399999", "bytes=200000-"})
		Equal(t, "time", server.times[2].Sub(server.times[1]), 12*time.Second)
	})
}

func TestARangeThatIsAnswered202IsAFinalError(t *testing.T) {
	opts := retries(2)
	opts.Connections = 2
	WantError(t, fetch(t, Start(t, Plain, inTurn(stallAfter(10, serve(large, `"1"`)), status(202)).serve).URL, opts, nil), "status 202")
}

// The private client trusts only the system's roots, which a child process takes from its environment.
func TestAPrivateClientGivesEachRangeAConnectionOfItsOwn(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("SSL_CERT_FILE is not read here")
	}
	roots := filepath.Join(t.TempDir(), "roots.pem")
	WantIs(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ServerTLS().Certificates[0].Certificate[0]}), 0o600), nil)
	t.Setenv("SSL_CERT_FILE", roots)
	for connections, want := range map[string]string{"1": "HTTP/2.0", "4": "HTTP/1.1"} {
		t.Setenv("DOWNLOAD_CONNECTIONS", connections)
		dest := newDest(t)
		url := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
			if r.Proto != want {
				t.Errorf("%s connections used %s", connections, r.Proto)
			}
			serve(large, `"1"`)(w, r)
		}).URL
		WantIs(t, startChild(t, url, dest).Wait(), nil)
		wantFolder(t, dest, large)
	}
}
