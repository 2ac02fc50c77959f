package interop

import (
	"errors"
	"net/http"
	"os"
	"testing"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	. "github.com/steady/steady/internal/testing/testorigin"
)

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
