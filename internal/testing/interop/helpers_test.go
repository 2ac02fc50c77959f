package interop

import (
	"errors"
	"net/http"
	"os"
	"sync"
	"testing"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// besideStock runs test with a stock client and with one under Install, over each protocol.
func besideStock(t *testing.T, test func(*testing.T, Protocol, *http.Client), protocols ...Protocol) {
	Each(t, func(t *testing.T, proto Protocol) {
		_, installed := newClient(t)
		for name, client := range map[string]*http.Client{"stock": {Transport: Base()}, "steady": installed} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, proto, client)
			})
		}
	}, protocols...)
}

// together runs call from several goroutines at once, and fails the test for each error.
func together(t *testing.T, callers int, call func(caller int) error) {
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			if err := call(caller); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
}

func newClient(t *testing.T) (*steady.Transport, *http.Client) {
	client := &http.Client{Transport: Base()}
	transport := steady.Install(client)
	t.Cleanup(transport.CloseIdleConnections)
	return transport, client
}

func startNginx(t *testing.T, config nginx.Config) *nginx.Server {
	t.Helper()
	server, err := nginx.Start(t.TempDir(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	return server
}

// need returns the path of an optional server. Its test is skipped without it, except in CI.
func need(t *testing.T, program, hint string) string {
	t.Helper()
	path, err := daemon.Find(program, hint)
	if errors.Is(err, daemon.ErrMissing) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	WantIs(t, err, nil)
	return path
}

func startDaemon(t *testing.T, address string, command ...string) {
	t.Helper()
	process, err := daemon.Start(command, t.TempDir()+"/log", address)
	WantIs(t, err, nil)
	t.Cleanup(process.Kill)
}
