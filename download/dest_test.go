//go:build unix

package download_test

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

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
		WantIs(t, os.Chmod(dest, want), nil)
		if want == 0o640 {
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

func TestALockFileThatAKilledProcessLeftIsNeverWritten(t *testing.T) {
	url := Start(t, Plain, serve(small, "")).URL
	for _, text := range []string{"", "old"} {
		dest, former := newDest(t), newDest(t)
		WantIs(t, cmp.Or(os.WriteFile(former, []byte(text), 0o644), os.Link(former, dest+".part.lock")), nil)
		_, err := download.File(t.Context(), url, dest, download.Options{})
		WantIs(t, err, nil)
		wantFolder(t, dest, small)
		wantFolder(t, former, []byte(text))
	}
}

func TestTheLockIsWhereEarlierReleasesLookForIt(t *testing.T) {
	url, dest := Start(t, Plain, serve(small, "")).URL, newDest(t)
	theirs := flock.New(dest + ".part.lock")
	_, err := download.File(t.Context(), url, dest, download.Options{Progress: func(_, _ int64) {
		locked, err := theirs.TryLock()
		WantIs(t, err, nil)
		Equal(t, "they got a turn during ours", locked, false)
	}})
	WantIs(t, cmp.Or(err, theirs.Lock()), nil)
	defer theirs.Close()
	_, err = download.File(t.Context(), url, dest, download.Options{Timeout: 30 * time.Millisecond})
	WantError(t, err, "waiting for its turn")
}

func TestALinkAtPartIsNotWrittenThrough(t *testing.T) {
	dest, victim := newDest(t), newDest(t)
	WantIs(t, os.Symlink(victim, dest+".part"), nil)
	WantIs(t, os.Symlink(victim, dest+".part.json"), nil)
	_, err := download.File(t.Context(), Start(t, Plain, serve(small, `"1"`)).URL, dest, keep)
	WantIs(t, err, nil)
	wantFolder(t, victim, []byte("old"))
}

// faultyDisk fails one kind of call.
type faultyDisk struct {
	download.Storage
	at  string
	err error
}

func (d faultyDisk) fail(call string) error {
	if call == d.at {
		return d.err
	}
	return nil
}

func (d faultyDisk) WriteAt(p []byte, offset int64) (int, error) {
	n, _ := d.Storage.WriteAt(p, offset)
	return n, d.fail("write")
}

func (d faultyDisk) Sync() error { return d.fail("sync") }

func (d faultyDisk) Close() error {
	_ = d.Storage.Close()
	return d.fail("close")
}

func TestAFullDiskIsAFinalErrorAndDestIsUntouched(t *testing.T) {
	for _, at := range []string{"write", "sync", "close"} {
		server, dest, opts := Start(t, Plain, serve(small, `"1"`)), newDest(t), retries(2)
		opts.KeepPartial = true
		_, err := download.FetchFile(t.Context(), server.URL, dest, opts, func(s download.Storage) download.Storage { return faultyDisk{s, at, syscall.ENOSPC} })
		WantIs(t, err, syscall.ENOSPC)
		wantFolder(t, dest, []byte("old"))
		Equal(t, "requests", server.Requests(), 1)
	}
}

// smallDisk has room for some bytes of the file, and then calls full.
type smallDisk struct {
	download.Storage
	room int64
	full func()
}

func (d smallDisk) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) <= d.room {
		return d.Storage.WriteAt(p, offset)
	}
	_, _ = d.Storage.WriteAt(p[:d.room-offset], offset)
	d.full()
	return 0, syscall.ENOSPC // As *os.File counts it.
}

func TestADownloadThatFillsTheDiskAtOnceIsContinued(t *testing.T) {
	server, dest := inTurn(serve(small, `"1"`)), newDest(t)
	url := Start(t, Plain, server.serve).URL
	_, err := download.FetchFile(t.Context(), url, dest, keep, func(s download.Storage) download.Storage {
		return smallDisk{s, 400, func() {
			record, _ := os.ReadFile(dest + ".part.json")
			Equal(t, "the record has its room", len(record) > 0, true)
		}}
	})
	WantIs(t, err, syscall.ENOSPC)
	_, err = download.File(t.Context(), url, dest, keep)
	WantIs(t, err, nil)
	wantFolder(t, dest, small)
	Equal(t, "ranges", server.asked(), []string{"", "bytes=400-"})
}

func TestAFileSystemWithoutFsyncStillGetsItsFile(t *testing.T) {
	for _, errno := range []error{syscall.EINVAL, syscall.ENOTSUP, syscall.ENOSYS} {
		dest := newDest(t)
		_, err := download.FetchFile(t.Context(), Start(t, Plain, serve(small, "")).URL, dest, keep, func(s download.Storage) download.Storage { return faultyDisk{s, "sync", errno} })
		WantIs(t, err, nil)
		wantFolder(t, dest, small)
	}
}

func TestWithoutLocksKeptBytesContinueAndCallsThatOverlapDoNotMix(t *testing.T) {
	server, dest := inTurn(cutAfter(400, serve(small, `"1"`)), serve(small, `"1"`), serve(other, `"2"`)), newDest(t)
	url := Start(t, Plain, server.serve).URL
	_, _ = download.FetchWithoutLocks(t.Context(), url, dest, keep)
	wantFolder(t, dest, []byte("old"), ".part", ".part.json")
	overlap := sync.OnceFunc(func() {
		_, err := download.FetchWithoutLocks(t.Context(), url, dest, keep)
		WantIs(t, err, nil)
		got, _ := os.ReadFile(dest)
		Equal(t, "the second call's file", got, other)
	})
	_, err := download.FetchWithoutLocks(t.Context(), url, dest, download.Options{KeepPartial: true, Progress: func(_, _ int64) { overlap() }})
	WantIs(t, err, nil)
	wantFolder(t, dest, small)
	Equal(t, "ranges", server.asked(), []string{"", "bytes=400-", ""})
}

func TestAPartialFileThatAnotherMachineReplacedDoesNotBecomeDest(t *testing.T) {
	dest := newDest(t)
	_, err := download.File(t.Context(), Start(t, Plain, serve(small, "")).URL, dest, download.Options{Progress: func(_, _ int64) {
		WantIs(t, os.Rename(newDest(t), dest+".part"), nil)
	}})
	WantError(t, err, "replaced the partial file")
	wantFolder(t, dest, []byte("old"), ".part")
}

func TestTheLongestNamesHaveWorkingFilesOfTheirOwn(t *testing.T) {
	folder, start := t.TempDir(), "x"+strings.Repeat("é", 122)
	names := []string{start, start + "a", start + "aaaaaaaaaa", start + "aaaaaaaaab"}
	cut, good := cutAfter(400, serve(small, `"1"`)), serve(small, `"1"`)
	server := inTurn(cut, cut, cut, cut, good)
	url := Start(t, Plain, server.serve).URL
	for _, want := range []error{io.ErrUnexpectedEOF, nil} {
		for _, name := range names {
			_, err := download.File(t.Context(), url, filepath.Join(folder, name), keep)
			WantIs(t, err, want)
		}
	}
	entries, _ := os.ReadDir(folder)
	Equal(t, "files", len(entries), len(names))
	Equal(t, "ranges", slices.Compact(server.asked()), []string{"", "bytes=400-"})
}

func TestDestKeepsItsOwnerAndGroupWhereTheProcessMayAndIsNeverMoreOpen(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's file")
	}
	const user, group, stranger = 1234, 2345, 3456
	folder, err := os.MkdirTemp("", "owners")
	WantIs(t, err, nil)
	defer os.RemoveAll(folder)
	program, err := os.ReadFile(os.Args[0]) // Other users cannot reach it where it is.
	WantIs(t, cmp.Or(err, os.Chmod(folder, 0o777), os.WriteFile(folder+"/test", program, 0o755), os.Chmod(folder+"/test", 0o755)), nil)
	url, dest := Start(t, Plain, serve(small, "")).URL, folder+"/file"
	for _, c := range []struct {
		as   *syscall.Credential
		want []uint32
	}{
		{nil, []uint32{user, group, 0o640}},
		{&syscall.Credential{Uid: stranger, Gid: stranger, Groups: []uint32{group}}, []uint32{stranger, group, 0o640}},
		{&syscall.Credential{Uid: stranger, Gid: stranger}, []uint32{stranger, stranger, 0o600}},
	} {
		WantIs(t, cmp.Or(os.WriteFile(dest, nil, 0o640), os.Chmod(dest, 0o640), os.Chown(dest, user, group)), nil)
		WantIs(t, os.WriteFile(dest+".part.lock", nil, 0o644), nil) // As a killed process of root's leaves it.
		child := exec.CommandContext(t.Context(), folder+"/test")
		child.Env, child.Stdout, child.SysProcAttr = childEnv(url, dest), t.Output(), &syscall.SysProcAttr{Credential: c.as}
		WantIs(t, child.Run(), nil)
		wantFolder(t, dest, small)
		var stat syscall.Stat_t
		WantIs(t, syscall.Stat(dest, &stat), nil)
		Equal(t, "user, group, mode", []uint32{stat.Uid, stat.Gid, uint32(stat.Mode) & 0o777}, c.want) //nolint:unconvert // Mode's type differs by system.
	}
}

func TestCallsForOneDestTakeTurnsAcrossProcesses(t *testing.T) {
	var active, version atomic.Int32
	url := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) {
		if active.Add(1) > 1 {
			t.Error("two downloads overlap")
		}
		data := bytes.Repeat([]byte{byte(version.Add(1))}, 100_000)
		Flush(w, string(data[1:]))
		active.Add(-1)
		_, _ = w.Write(data[:1])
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
