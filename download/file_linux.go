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

// canWriteUnderLock reports whether path is on a local file system with hard links,
// where a lock does not stop writes through another descriptor, as it does on SMB.
func canWriteUnderLock(path string) bool {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}
