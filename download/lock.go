package download

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"
)

var errNoLocks = errors.New("the file system has no locks")

// lock waits for the OS lock on path. unlock removes the file, so a lock that
// was won on a file that is no longer at path is worth nothing, and is taken again.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	const pollInterval = 20 * time.Millisecond
	access := os.O_RDWR // NFS locks only what is open for writing.
	for {
		file := flock.New(path, flock.SetFlag(os.O_CREATE|access), flock.SetPermissions(0o644))
		_, err := file.TryLockContext(ctx, pollInterval)
		_, cannotOpen := errors.AsType[*fs.PathError](err)
		switch {
		case err == nil:
		case ctx.Err() != nil:
			return nil, fmt.Errorf("waiting for its turn at the destination: %w", context.Cause(ctx))
		case !cannotOpen:
			if access == os.O_RDWR {
				_ = os.Remove(path)
			}
			return nil, errNoLocks
		case access == os.O_RDWR && errors.Is(err, fs.ErrPermission):
			access = os.O_RDONLY // The file may be another user's.
			continue
		default:
			return nil, fmt.Errorf("cannot write beside the destination: %w", err)
		}
		held, err := file.Stat()
		if err != nil {
			_ = file.Unlock()
			return nil, err
		}
		if current, err := os.Stat(path); err == nil && os.SameFile(held, current) {
			return func() {
				err := os.Remove(path)
				_ = file.Unlock()
				if err != nil {
					_ = os.Remove(path) // Windows removes only a file that nobody has open.
				}
			}, nil
		}
		_ = file.Unlock()
	}
}
