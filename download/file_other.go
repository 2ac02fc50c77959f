//go:build !linux

package download

import "os"

// startWriteBack does nothing here: the final flush writes everything.
func startWriteBack(*os.File, int64, int64) {}

// canWriteUnderLock is not known here.
func canWriteUnderLock(string) bool { return false }
