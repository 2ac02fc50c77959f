package download

import (
	"context"
	"os"
)

// Storage is what a test's failing disk stands in for.
type Storage = storage

// FetchFile is File on a disk that wrap changes.
func FetchFile(ctx context.Context, url, dest string, opts Options, wrap func(Storage) Storage) (int64, error) {
	return fetchFile(ctx, url, dest, opts, disk{lock: lock, wrap: func(file *os.File) storage { return wrap(file) }})
}

// FetchWithoutLocks is File on a file system that has none.
func FetchWithoutLocks(ctx context.Context, url, dest string, opts Options) (int64, error) {
	noLock := func(context.Context, string) (*fileLock, error) { return nil, errNoLocks }
	return fetchFile(ctx, url, dest, opts, disk{lock: noLock, wrap: realDisk.wrap})
}
