package download

import (
	"os"

	"golang.org/x/sys/unix"
)

// startWriteBack has the disk begin on a range, so that little is left for the final flush.
func startWriteBack(file *os.File, start, end int64) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SyncFileRange(int(fd), start, end-start, unix.SYNC_FILE_RANGE_WRITE)
		})
	}
}
