//go:build unix

package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// TestMain lets a test run the command in a process of its own.
func TestMain(m *testing.M) {
	if os.Getenv("FETCH_CHILD") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestCtrlCAndThenTheSameCommandContinues(t *testing.T) {
	data, folder := bytes.Repeat([]byte("steady"), 100_000), t.TempDir()
	ranges := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ranges <- r.Header.Get("Token") + r.Header.Get("Range")
		if w.Header().Set("ETag", `"1"`); r.Header.Get("Range") != "" {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
			return
		}
		w.Header().Set("Accept-Ranges", "bytes")
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:200_000])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	var console strings.Builder
	command := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-H", "Token: t", "-sha256", fmt.Sprintf("%x", sha256.Sum256(data)), server.URL+"/file.bin")
		cmd.Dir, cmd.Env, cmd.Stderr = folder, append(os.Environ(), "FETCH_CHILD=1"), &console
		return cmd
	}

	first := command()
	if err := first.Start(); err != nil {
		t.Fatal(err)
	}
	for range 10_000 {
		if part, err := os.Stat(filepath.Join(folder, "file.bin.part")); err == nil && part.Size() == 200_000 {
			break
		}
		time.Sleep(time.Millisecond)
	}
	if _ = first.Process.Signal(os.Interrupt); first.Wait() == nil || command().Run() != nil {
		t.Fatalf("want a failure and then a success:\n%s", &console)
	}
	got, _ := os.ReadFile(filepath.Join(folder, "file.bin"))
	if asked := <-ranges + " " + <-ranges; asked != "t tbytes=200000-" || !bytes.Equal(got, data) {
		t.Errorf("asked for %q, and got %d bytes", asked, len(got))
	}
	for _, phrase := range []string{"run the same command to continue", "100%", "saved file.bin, 600000 bytes"} {
		if !strings.Contains(console.String(), phrase) {
			t.Errorf("no %q in:\n%s", phrase, &console)
		}
	}
}
