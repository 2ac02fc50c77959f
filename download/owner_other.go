//go:build !unix

package download

import "io/fs"

// ownerOf gives every file the same owner here.
func ownerOf(fs.FileInfo) (user, group int) { return -1, -1 }
