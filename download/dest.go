package download

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// paths are the file that a download replaces, and the working files beside it.
type paths struct{ target, part, record, lock string }

// Any file system takes a name of this length with a working file's suffix.
const shortName = 100

func pathsFor(dest string) (paths, error) {
	target, err := resolve(dest)
	if err != nil {
		return paths{}, err
	}
	stem := target
	if len(filepath.Base(target)) > shortName {
		// File systems differ in their longest name, and in the error for a longer one.
		if _, err := os.Lstat(target + ".part.lock"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			stem = shorten(target)
		}
	}
	return paths{target: target, part: stem + ".part", record: stem + ".part.json", lock: stem + ".part.lock"}, nil
}

// shorten replaces the end of a long name with a digest of all of it.
func shorten(path string) string {
	dir, name := filepath.Split(path)
	if len(name) <= shortName {
		return path
	}
	const startLength, digestLength = 48, 16
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%s~%x", dir, strings.ToValidUTF8(name[:startLength], ""), sum[:digestLength])
}

// privatePart returns a name for the partial file that no other call uses.
func (p paths) privatePart() string { return shorten(p.target) + ".part." + rand.Text() }

func (p paths) removeStale() error { return cmp.Or(removeIfThere(p.record), removeIfThere(p.part)) }

// resolve returns the path that the download will replace: dest, or the end of
// its chain of links, which need not exist.
func resolve(dest string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		dir, name := filepath.Split(dest)
		if name == "" {
			return "", fmt.Errorf("the destination %q names no file", dest)
		}
		info, err := os.Lstat(dest)
		if err != nil || info.Mode()&fs.ModeSymlink == 0 {
			_, err = regular(dest, info, err)
			return dest, err
		}
		dest, err = os.Readlink(dest)
		if err != nil {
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
	return regular(path, info, err)
}

func regular(path string, info fs.FileInfo, err error) (fs.FileInfo, error) {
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

// inheritAccess gives file the group, mode and owner of dest, as far as the process
// and the file system allow. It fails only if file would be more open than dest.
func inheritAccess(file *os.File, dest fs.FileInfo) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mode := dest.Mode().Perm()
	user, group := ownerOf(info)
	destUser, destGroup := ownerOf(dest)
	if group != destGroup {
		if err := file.Chown(-1, destGroup); err != nil {
			mode = forAnyGroup(mode)
		}
	}
	if now := info.Mode().Perm(); now != mode {
		// A file system that has no modes gives dest and file the same.
		if err := file.Chmod(mode); err != nil && now&^dest.Mode().Perm() != 0 {
			return err
		}
	}
	if user != destUser {
		_ = file.Chown(destUser, -1) // Last, since it may cost the right to do the rest.
	}
	return nil
}

// forAnyGroup narrows mode so that nobody gains by a change of the file's group.
func forAnyGroup(mode fs.FileMode) fs.FileMode {
	shared := mode >> 3 & mode & 0o007
	return mode&0o700 | shared<<3 | shared
}

// unsupported reports whether err says that the file system has no such operation.
func unsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL)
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
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil // Remove would make two system calls to learn that.
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
