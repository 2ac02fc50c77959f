package download

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io/fs"
	"os"
)

// openPartial continues a kept partial file if it can be trusted, and otherwise
// starts an empty one. The caller holds the lock.
func (j *job) openPartial(ctx context.Context, target string) (*partial, error) {
	dest, err := existing(target)
	if err != nil {
		return nil, err
	}
	p := &partial{target: target, progress: j.opts.Progress, version: noVersion}
	if p.digest = (&digest{part: p}); j.opts.SHA256 != "" {
		p.digest.sha = sha256.New()
	}
	var file *os.File
	if j.opts.KeepPartial {
		p.record = &recordFile{path: target + recordSuffix, url: urlDigest(j.source), sha256: j.opts.SHA256}
		if file, err = j.reopen(ctx, p); err != nil {
			return nil, err
		}
	}
	if file == nil {
		if file, err = create(target, dest); err != nil {
			return nil, err
		}
	}
	if p.file = file; j.wrap != nil {
		p.file = j.wrap(file)
	}
	if dest != nil {
		if err := keepMode(file, dest.Mode().Perm()); err != nil {
			p.leave(true)
			return nil, err
		}
	}
	return p, nil
}

// create replaces whatever an earlier call left. The new file is never more open than dest.
func create(target string, dest fs.FileInfo) (*os.File, error) {
	if err := cmp.Or(removeIfThere(target+recordSuffix), removeIfThere(target+partSuffix)); err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o666)
	if dest != nil {
		mode = dest.Mode().Perm()
	}
	return os.OpenFile(target+partSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
}

// keepMode undoes the umask. It spares file systems that refuse every chmod.
func keepMode(file *os.File, mode fs.FileMode) error {
	if info, err := file.Stat(); err != nil || info.Mode().Perm() == mode {
		return err
	}
	return file.Chmod(mode)
}

// reopen returns the kept file if its record is for this download and matches
// its bytes, and sets p up to continue it. Otherwise it returns nil.
func (j *job) reopen(ctx context.Context, p *partial) (*os.File, error) {
	kept, ok := p.record.load()
	if !ok || j.opts.Size > 0 && (kept.Total >= 0 && kept.Total != j.opts.Size || kept.Bytes > j.opts.Size) {
		return nil, nil
	}
	path := p.target + partSuffix
	info, _ := existing(path)
	if info == nil || info.Size() < kept.Bytes {
		return nil, nil
	}
	const ownerAccess = 0o600
	if mode := info.Mode().Perm(); mode&ownerAccess != ownerAccess { // It took the mode of a read-only dest.
		_ = os.Chmod(path, mode|ownerAccess)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	for p.digest.length < kept.Bytes && err == nil {
		if err = context.Cause(ctx); err == nil {
			err = p.digest.step(file, kept.Bytes)
		}
	}
	if err == nil && p.digest.crc == kept.CRC32C {
		if err = file.Truncate(kept.Bytes); err == nil {
			p.version, p.resumable, p.unbroken, p.done = kept.version(), true, kept.Bytes, kept.Bytes
			p.version.Checksummed = j.opts.SHA256 != ""
			return file, nil
		}
	}
	p.digest.reset()
	_ = file.Close()
	return nil, err
}
