package download

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

var errNoLocks = errors.New("the file system has no locks")

// fileLock is the OS lock that gives a call its turn at a destination.
type fileLock struct {
	file    *flock.Flock
	info    fs.FileInfo
	created bool // by this call
}

// lock waits for the lock on path. unlock removes the file, so a lock that was
// won on a file that is no longer at path is worth nothing, and is taken again.
func lock(ctx context.Context, path string) (*fileLock, error) {
	for {
		l, err := openLock(ctx, path)
		if err != nil {
			return nil, err
		}
		l.info, err = l.file.Stat()
		if err != nil {
			_ = l.file.Unlock()
			return nil, err
		}
		current, err := os.Stat(path)
		held := err == nil && os.SameFile(l.info, current)
		if held && l.info.Size() > 0 { // A killed process left it as a second name of its partial file, whose room it would keep.
			held = os.Remove(path) != nil
		}
		if held {
			return l, nil
		}
		_ = l.file.Unlock()
	}
}

func openLock(ctx context.Context, path string) (l *fileLock, err error) {
	const pollInterval = 20 * time.Millisecond
	// NFS locks only what is open for writing, but the file may be another user's.
	for _, access := range [...]int{os.O_RDWR | os.O_EXCL, os.O_RDWR, os.O_RDONLY} {
		file := flock.New(path, flock.SetFlag(os.O_CREATE|access), flock.SetPermissions(0o666))
		_, err = file.TryLockContext(ctx, pollInterval)
		_, cannotOpen := errors.AsType[*fs.PathError](err)
		switch {
		case err == nil:
			return &fileLock{file: file, created: access&os.O_EXCL != 0}, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("waiting for its turn at the destination: %w", context.Cause(ctx))
		case !cannotOpen:
			if access&os.O_EXCL != 0 {
				_ = os.Remove(path)
			}
			return nil, errNoLocks
		}
	}
	return nil, fmt.Errorf("cannot write beside the destination: %w", err)
}

func (l *fileLock) unlock() {
	err := os.Remove(l.file.Path())
	_ = l.file.Unlock()
	if err != nil && runtime.GOOS == "windows" { // It removes only a file that nobody has open.
		_ = os.Remove(l.file.Path())
	}
}

// openAs gives the empty lock file the second name path, and opens it. Making and deleting a
// file for the lock alone would add a quarter to the time of a small download. It returns nil
// if it cannot, or if the file has permissions beyond mode. l may be nil.
func (l *fileLock) openAs(path string, mode fs.FileMode) *os.File {
	if l == nil || !l.created || l.info.Mode().Perm()&^mode != 0 || !canWriteUnderLock(l.file.Path()) {
		return nil
	}
	if err := os.Link(l.file.Path(), path); err != nil {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	if info, err := file.Stat(); err != nil || !os.SameFile(info, l.info) {
		_ = file.Close()
		return nil
	}
	return file
}
