package download

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The files that a download makes beside its destination.
const (
	partSuffix   = ".part"
	recordSuffix = ".part.json"
	lockSuffix   = ".part.lock"
)

// resolve returns the path that the download will replace: dest, or the end of
// its chain of links, which need not exist.
func resolve(dest string) (string, error) {
	const mostLinks = 40
	for range mostLinks {
		dir, name := filepath.Split(dest)
		if name == "" {
			return "", fmt.Errorf("the destination %q names no file", dest)
		}
		info, err := os.Lstat(dest)
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			_, err = existing(dest)
			return dest, err
		}
		if dest, err = os.Readlink(dest); err != nil {
			return "", err
		}
		if !filepath.IsAbs(dest) {
			dest = dir + dest // Not Join: cleaning ".." is wrong behind a linked folder.
		}
	}
	return "", fmt.Errorf("too many links at the destination %q", dest)
}

// existing describes the regular file at path, and returns nil if there is nothing there.
func existing(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory", path)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, nil
}

// lock waits for the OS lock on path. unlock removes the file, so a lock that
// was won on a file that is no longer at path is worth nothing, and is taken again.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	const pollInterval = 20 * time.Millisecond
	for {
		file := flock.New(path, flock.SetPermissions(0o644))
		if _, err := file.TryLockContext(ctx, pollInterval); ctx.Err() != nil && err != nil {
			return nil, fmt.Errorf("waiting for its turn at the destination: %w", context.Cause(ctx))
		} else if err != nil {
			return nil, fmt.Errorf("cannot write beside the destination: %w", err)
		}
		held, err := file.Stat()
		if err != nil {
			_ = file.Unlock()
			return nil, err
		}
		if current, err := os.Stat(path); err == nil && os.SameFile(held, current) {
			return func() {
				removed := os.Remove(path) == nil
				if _ = file.Unlock(); !removed {
					_ = os.Remove(path) // Windows removes only a file that nobody has open.
				}
			}, nil
		}
		_ = file.Unlock()
	}
}

// syncFolder makes a rename durable. It is too late to fail, and not every system can do it.
func syncFolder(path string) {
	dir, _ := filepath.Split(path)
	if folder, err := os.Open(dir + "."); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
