//go:build unix

package download_test

import (
	"bytes"
	"context"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/steady/steady/download"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestADestThatCannotBeWrittenIsRefusedBeforeAnyRequestAndLeftAlone(t *testing.T) {
	server, folder := Start(t, Plain, serve(small, "")), t.TempDir()
	WantIs(t, syscall.Mkfifo(folder+"/pipe", 0o600), nil)
	WantIs(t, os.Symlink("pipe", folder+"/to-pipe"), nil)
	WantIs(t, os.Symlink("loop", folder+"/loop"), nil)
	for dest, phrase := range map[string]string{
		"": "names no file", folder + "/new/": "names no file", folder: "is a directory", folder + "/pipe": "not a regular file",
		folder + "/to-pipe": "not a regular file", folder + "/loop": "too many links", folder + "/missing/file": "cannot write", folder + "/pipe/file": "not a directory",
	} {
		_, err := download.File(t.Context(), server.URL, dest, retries(1))
		WantError(t, err, phrase)
	}
	entries, _ := os.ReadDir(folder)
	Equal(t, "requests, entries", []int{server.Requests(), len(entries)}, []int{0, 3})
}

func TestDestKeepsItsModeAndThePartialIsNeverMoreOpen(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	mode := func(path string) fs.FileMode {
		info, err := os.Stat(path)
		WantIs(t, err, nil)
		return info.Mode()
	}
	for _, want := range []fs.FileMode{0o600, 0o775, 0o400, 0o640} {
		url, dest := Start(t, Plain, inTurn(cutAfter(9, serve(small, `"1"`)), serve(small, `"1"`)).serve).URL, newDest(t)
		if WantIs(t, os.Chmod(dest, want), nil); want == 0o640 {
			WantIs(t, os.Remove(dest), nil) // A new file gets 0666 less the umask.
		}
		for range 2 {
			_, _ = download.File(t.Context(), url, dest, download.Options{KeepPartial: true, Progress: func(_, _ int64) {
				Equal(t, "the partial's mode", mode(dest+".part"), want)
			}})
		}
		wantFolder(t, dest, small)
		Equal(t, "mode", mode(dest), want)
	}
}

func TestASymlinkStaysAndItsTargetIsReplaced(t *testing.T) {
	for _, target := range []string{newDest(t), filepath.Join(t.TempDir(), "not-yet")} {
		link := filepath.Join(t.TempDir(), "link")
		relative, _ := filepath.Rel(filepath.Dir(link), target)
		WantIs(t, os.Symlink(relative, link), nil)
		_, err := download.File(t.Context(), Start(t, Plain, serve(small, "")).URL, link, download.Options{})
		WantIs(t, err, nil)
		wantFolder(t, target, small)
		still, _ := os.Readlink(link)
		Equal(t, "link", still, relative)
	}
}

func TestALinkAtPartIsNotWrittenThrough(t *testing.T) {
	dest, victim := newDest(t), newDest(t)
	WantIs(t, os.Symlink(victim, dest+".part"), nil)
	WantIs(t, os.Symlink(victim, dest+".part.json"), nil)
	_, err := download.File(t.Context(), Start(t, Plain, serve(small, `"1"`)).URL, dest, keep)
	WantIs(t, err, nil)
	wantFolder(t, victim, []byte("old"))
}

// fullDisk fails one kind of call.
type fullDisk struct {
	download.Storage
	at string
}

func (d fullDisk) fail(call string) error {
	if call == d.at {
		return syscall.ENOSPC
	}
	return nil
}

func (d fullDisk) WriteAt(p []byte, offset int64) (int, error) {
	n, _ := d.Storage.WriteAt(p, offset)
	return n, d.fail("write")
}

func (d fullDisk) Sync() error { return d.fail("sync") }

func (d fullDisk) Close() error {
	_ = d.Storage.Close()
	return d.fail("close")
}

func TestAFullDiskIsAFinalErrorAndDestIsUntouched(t *testing.T) {
	for _, at := range []string{"write", "sync", "close"} {
		server, dest, opts := Start(t, Plain, serve(small, `"1"`)), newDest(t), retries(2)
		opts.KeepPartial = true
		_, err := download.FetchFile(t.Context(), server.URL, dest, opts, func(s download.Storage) download.Storage { return fullDisk{s, at} })
		WantIs(t, err, syscall.ENOSPC)
		wantFolder(t, dest, []byte("old"))
		Equal(t, "requests", server.Requests(), 1)
	}
}

func TestCallsForOneDestTakeTurnsAcrossProcesses(t *testing.T) {
	var active, version atomic.Int32
	url := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		if active.Add(1) > 1 {
			t.Error("two downloads overlap")
		}
		time.Sleep(time.Millisecond)
		active.Add(-1)
		serve(bytes.Repeat([]byte{byte(version.Add(1))}, 100_000), "")(w, r)
	}).URL
	dest := newDest(t)
	children := []*exec.Cmd{startChild(t, url, dest), startChild(t, url, dest), startChild(t, url, dest)}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 8 {
				_, err := download.File(t.Context(), url, dest, download.Options{})
				if got, _ := os.ReadFile(dest); err != nil || bytes.Count(got, got[:1]) != 100_000 {
					t.Errorf("dest is not one whole version after %v", err)
				}
			}
		})
	}
	callers.Wait()
	for _, child := range children {
		WantIs(t, child.Wait(), nil)
	}
	wantFolder(t, dest, bytes.Repeat([]byte{67}, 100_000))
}

func TestASecondCallWaitsUnderItsContextAndTouchesNothing(t *testing.T) {
	url, dest := Start(t, Plain, serve(small, "")).URL, newDest(t)
	_, err := download.File(t.Context(), url, dest, download.Options{Progress: func(_, _ int64) {
		_, err := download.File(t.Context(), url, dest, download.Options{Timeout: 30 * time.Millisecond})
		WantIs(t, err, context.DeadlineExceeded)
	}})
	WantIs(t, err, nil)
	wantFolder(t, dest, small)
}
