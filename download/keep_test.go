package download_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/steady/steady/download"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// TestMain lets a test run a download in a process of its own.
func TestMain(m *testing.M) {
	if url, dest, isChild := strings.Cut(os.Getenv("DOWNLOAD_CHILD"), " "); isChild {
		connections, _ := strconv.Atoi(os.Getenv("DOWNLOAD_CONNECTIONS"))
		if _, err := download.File(context.Background(), url, dest, download.Options{KeepPartial: true, Connections: connections}); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func childEnv(url, dest string) []string {
	return append(os.Environ(), "GORACE=atexit_sleep_ms=0", "DOWNLOAD_CHILD="+url+" "+dest)
}

func startChild(t *testing.T, url, dest string) *exec.Cmd {
	t.Helper()
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stdout = childEnv(url, dest), t.Output()
	WantIs(t, child.Start(), nil)
	return child
}

var keep = download.Options{KeepPartial: true}

func TestALaterCallTrustsOnlyBytesThatItCanTieToThisURLAndVersion(t *testing.T) {
	edit := func(suffix string, change func([]byte) []byte) func(string) {
		return func(dest string) {
			data, _ := os.ReadFile(dest + suffix)
			_ = os.WriteFile(dest+suffix, change(data), 0o600)
		}
	}
	for name, c := range map[string]struct {
		meddle       func(dest string)
		query, asked string
		opts         download.Options
	}{
		"untouched":                         {nil, "?secret", "bytes=400-", keep},
		"now with a checksum":               {nil, "?secret", "bytes=400-", download.Options{KeepPartial: true, SHA256: sum(small)}},
		"with bytes appended":               {edit(".part", func(b []byte) []byte { return append(b, make([]byte, 5000)...) }), "?secret", "bytes=400-", keep},
		"another URL":                       {nil, "?other", "", keep},
		"signed anew, now with a checksum":  {nil, "?other", "bytes=400-", download.Options{KeepPartial: true, SHA256: sum(small)}},
		"another path, now with a checksum": {nil, "/other", "", download.Options{KeepPartial: true, SHA256: sum(small)}},
		"without KeepPartial":               {nil, "?secret", "", download.Options{}},
		"a changed byte":                    {edit(".part", func(b []byte) []byte { b[7]++; return b }), "?secret", "", keep},
		"truncated":                         {edit(".part", func(b []byte) []byte { return b[:399] }), "?secret", "", keep},
		"a torn record":                     {edit(".part.json", func(b []byte) []byte { return b[:40] }), "?secret", "", keep},
		"an unknown format":                 {edit(".part.json", func(b []byte) []byte { return bytes.Replace(b, []byte(`"format":1`), []byte(`"format":99`), 1) }), "?secret", "", keep},
		"no record":                         {func(dest string) { _ = os.Remove(dest + ".part.json") }, "?secret", "", keep},
	} {
		t.Run(name, func(t *testing.T) {
			server := inTurn(cutAfter(400, serve(small, `"1"`)), serve(small, `"1"`))
			url, dest := Start(t, Plain, server.serve).URL, newDest(t)
			_, err := download.File(t.Context(), url+"?secret", dest, keep)
			WantIs(t, err, io.ErrUnexpectedEOF)
			wantFolder(t, dest, []byte("old"), ".part", ".part.json")
			record, _ := os.ReadFile(dest + ".part.json")
			Equal(t, "secrets in the record", bytes.Count(record, []byte("secret")), 0)
			if c.meddle != nil {
				c.meddle(dest)
			}
			_, err = download.File(t.Context(), url+c.query, dest, c.opts)
			WantIs(t, err, nil)
			wantFolder(t, dest, small)
			Equal(t, "ranges", server.asked(), []string{"", c.asked})
		})
	}
}

func TestKeptBytesSurviveFailuresButNotANewVersionOrAFailedChecksum(t *testing.T) {
	cut := cutAfter(400, serve(small, `"1"`))
	server := inTurn(cut, status(404), serve(other, `"2"`), cut, serve(small, `"1"`), cutAfter(400, serve(small, "")))
	url, dest, kept := Start(t, Plain, server.serve).URL, newDest(t), []string{".part", ".part.json"}
	for _, step := range []struct {
		sha    string
		want   []byte
		beside []string
	}{{"", []byte("old"), kept}, {"", []byte("old"), kept}, {"", other, nil}, {"", other, kept}, {sum(large), other, nil}, {"", other, nil}} {
		_, _ = download.File(t.Context(), url, dest, download.Options{KeepPartial: true, SHA256: step.sha})
		wantFolder(t, dest, step.want, step.beside...)
	}
	Equal(t, "ranges", server.asked(), []string{"", "bytes=400-", "bytes=400-", "", "bytes=400-", ""})
}

func TestOnlyTheUnbrokenStartIsKept(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	good := serve(large, `"1"`)
	server := inTurn(stallAfter(5000, good), good)
	url, dest := Start(t, Plain, server.serve).URL, newDest(t)
	_, err := download.File(ctx, url, dest, download.Options{KeepPartial: true, Connections: 4, Progress: func(done, _ int64) {
		if done == 305_000 {
			cancel()
		}
	}})
	WantIs(t, err, context.Canceled)
	part, _ := os.ReadFile(dest + ".part")
	Equal(t, "kept", part, large[:5000])
	_, err = download.File(t.Context(), url, dest, download.Options{KeepPartial: true, Connections: 4, SHA256: sum(large)})
	WantIs(t, err, nil)
	Equal(t, "resumed at", server.asked()[4], "bytes=5000-")
}

func TestADownloadContinuesAfterItsProcessWasKilled(t *testing.T) {
	server := inTurn(stallAfter(400, serve(small, `"1"`)), serve(small, `"1"`))
	url, dest := Start(t, Plain, server.serve).URL, newDest(t)
	child := startChild(t, url, dest)
	Eventually(t, "the bytes are recorded", func() bool {
		record, _ := os.ReadFile(dest + ".part.json")
		return bytes.Contains(record, []byte(`"bytes":400`))
	})
	WantIs(t, child.Process.Kill(), nil)
	_ = child.Wait()
	WantIs(t, startChild(t, url, dest).Wait(), nil)
	wantFolder(t, dest, small)
	Equal(t, "ranges", server.asked(), []string{"", "bytes=400-"})
}

func TestWithAChecksumKeptBytesContinueFromAnyURL(t *testing.T) {
	for _, tag := range []string{`"1"`, ""} {
		server := inTurn(cutAfter(400, serve(small, tag)), cutAfter(100, serve(small, tag)), serve(small, tag))
		url, mirror, dest := Start(t, Plain, server.serve).URL, Start(t, Plain, server.serve).URL, newDest(t)
		for _, source := range []string{url + "/f?signature=1", url + "/f?signature=2", mirror + "/g"} {
			_, _ = download.File(t.Context(), source, dest, download.Options{KeepPartial: true, SHA256: sum(small)})
		}
		wantFolder(t, dest, small)
		Equal(t, "ranges", server.asked(), []string{"", "bytes=400-", "bytes=500-"})
	}
}

func TestKeptBytesAreNotContinuedUnderAnotherHostHeader(t *testing.T) {
	for host, want := range map[string][]byte{"a": append(small[:400:400], other[400:]...), "b": other} {
		url, dest := Start(t, Plain, inTurn(cutAfter(400, serve(small, `"1"`)), serve(other, `"1"`)).serve).URL, newDest(t)
		for _, host := range []string{"a", host} {
			_, _ = download.File(t.Context(), url, dest, download.Options{KeepPartial: true, Header: http.Header{"Host": {host}}})
		}
		wantFolder(t, dest, want) // The server breaks its word, which shows whether the bytes were joined.
	}
}

// The samples stand for what users have stored. Add one for a new format; never change one.
func TestEveryReleasedFormatStillOpens(t *testing.T) {
	data := []byte("abcdefghijklmnopqrstuvwxyz")
	for _, c := range []struct {
		sample, redirect, sha string
		ranges                []string
	}{
		{"format1", "", "", []string{"bytes=12-"}},
		{"format1", "", sum(data), []string{"bytes=12-"}},
		{"format1", "/cdn", sum(data), []string{"bytes=12-"}},
		{"format1", "/cdn", "", []string{"bytes=12-", ""}},
		{"format1-complete", "", "", []string{"bytes=25-"}},
		{"format1-complete", "", sum(data), []string{"bytes=25-"}},
		{"format1-redirected", "/cdn?signed=anew", "", []string{"bytes=12-"}},
		{"format1-redirected", "/elsewhere", "", []string{"bytes=12-", ""}},
	} {
		folder := t.TempDir()
		WantIs(t, os.CopyFS(folder, os.DirFS(filepath.Join("testdata", c.sample))), nil)
		tag := map[bool]string{false: `"v1"`, true: `"1-1a"`}[c.sample == "format1-redirected"]
		server, dest := inTurn(serve(data, tag)), filepath.Join(folder, "file")
		client := &http.Client{Transport: InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/file" && c.redirect != "" {
				status(302, "Location", c.redirect)(w, r)
				return
			}
			server.serve(w, r)
		})}
		_, err := download.File(t.Context(), "http://user:password@example.com/file?a=b", dest, download.Options{KeepPartial: true, SHA256: c.sha, Client: client})
		WantIs(t, err, nil)
		wantFolder(t, dest, data)
		Equal(t, fmt.Sprint("ranges of ", c), server.asked(), c.ranges)
	}
}
