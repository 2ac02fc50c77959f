package download

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"os"

	"github.com/steady/steady/internal/resume"
)

// openPartial continues a kept partial file if it can be trusted, and otherwise
// starts an empty one. dest describes the file that it will replace, or is nil.
// held is nil where there are no locks.
func (j *job) openPartial(ctx context.Context, files paths, dest fs.FileInfo, held *fileLock) (p *partial, err error) {
	p = &partial{paths: files, path: files.part, progress: j.opts.Progress, version: noVersion}
	p.digest = &digest{part: p, want: j.opts.SHA256}
	if j.opts.SHA256 != "" {
		p.digest.sha = sha256.New()
	}
	if held == nil {
		// No two calls may write to one file, so each has a name of its own, and only one can take over the kept bytes.
		p.path = files.privatePart()
		if kept, _ := existing(files.part); kept != nil {
			_ = os.Rename(files.part, p.path)
		}
	}
	var file *os.File
	if j.opts.KeepPartial {
		p.record = &recordFile{path: files.record, url: urlDigest(j.source), resource: resume.ResourceOf(j.newRequest(ctx)), sha256: j.opts.SHA256}
		file, err = j.reopen(ctx, p)
	}
	if file == nil && err == nil {
		file, err = create(p.path, files.record, dest, held)
	}
	if err != nil {
		if held == nil {
			_ = os.Rename(p.path, files.part)
		}
		return nil, err
	}
	p.file = j.disk.wrap(file)
	if dest != nil {
		if err := inheritAccess(file, dest); err != nil {
			p.cleanUp(j.opts.KeepPartial)
			return nil, err
		}
	}
	return p, nil
}

// create replaces whatever an earlier call left. The new file is never more open than dest.
func create(path, record string, dest fs.FileInfo, held *fileLock) (*os.File, error) {
	if err := removeIfThere(record); err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o666)
	if dest != nil {
		mode = forAnyGroup(dest.Mode().Perm())
	}
	if file := held.openAs(path, mode); file != nil {
		return file, nil
	}
	if err := removeIfThere(path); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// reopen returns the kept file if its record is for this download and matches
// its bytes, and sets p up to continue it. Otherwise it returns nil.
func (j *job) reopen(ctx context.Context, p *partial) (*os.File, error) {
	kept, ok := p.record.load()
	if !ok || j.opts.Size > 0 && (kept.Total >= 0 && kept.Total != j.opts.Size || kept.Bytes > j.opts.Size) {
		return nil, nil
	}
	info, _ := existing(p.path)
	if info == nil || info.Size() < kept.Bytes {
		return nil, nil
	}
	const ownerAccess = 0o600
	if mode := info.Mode().Perm(); mode&ownerAccess != ownerAccess { // It took the mode of a read-only dest.
		_ = os.Chmod(p.path, mode|ownerAccess)
	}
	file, err := os.OpenFile(p.path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	err = p.digest.read(ctx, file, kept.Bytes)
	intact := err == nil && p.digest.crc == kept.CRC32C
	if intact {
		err = file.Truncate(kept.Bytes)
	}
	if !intact || err != nil {
		p.digest.reset()
		_ = file.Close()
		return nil, err
	}
	p.version, p.resumable, p.contiguous, p.done = kept.version(), true, kept.Bytes, kept.Bytes
	p.version.Checksummed = j.opts.SHA256 != ""
	return file, nil
}

// alreadyHas reports whether the file at path, which info describes, is the one that the options name.
func (j *job) alreadyHas(ctx context.Context, path string, info fs.FileInfo) bool {
	if info == nil || j.opts.SHA256 == "" || j.opts.Size > 0 && info.Size() != j.opts.Size || j.limit > 0 && info.Size() > j.limit {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	d := &digest{part: new(partial), sha: sha256.New()}
	if d.read(ctx, file, info.Size()) != nil || hex.EncodeToString(d.sha.Sum(nil)) != j.opts.SHA256 {
		return false
	}
	now, err := file.Stat()
	return err == nil && now.Size() == info.Size()
}
