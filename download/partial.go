package download

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/resume"
)

// writeBackEvery is how many bytes may pile up before the disk is told to start on them.
const writeBackEvery = 8 << 20

var noVersion = resume.Version{Total: -1}

// storage is what a download needs of its *os.File.
type storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Sync() error
	Stat() (fs.FileInfo, error)
}

// partial is "<dest>.part" and what is known of its bytes. Several pieces may
// write to it at once; its other methods are for one goroutine.
type partial struct {
	paths    paths
	path     string  // paths.part, or a name of this call's own where there are no locks; "" once it is not ours
	file     storage // nil once closed
	digest   *digest
	record   *recordFile // nil without KeepPartial
	progress func(done, total int64)

	reporting  sync.Mutex // keeps calls of progress apart and in order; taken before mu
	mu         sync.Mutex
	version    resume.Version
	resumable  bool
	contiguous int64           // the length of the start that has no gap
	detached   map[int64]int64 // the start and end of each piece beyond that
	done       int64
	reported   int64 // the most that done has been since the last restart
	lastWrite  time.Time
}

func (p *partial) source() (version resume.Version, resumable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.version, p.resumable
}

func (p *partial) length() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contiguous
}

func (p *partial) complete() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contiguous == p.version.Total
}

// resumeAt returns the first byte to ask for, or -1 to ask without a Range. With
// every byte there, the last is asked for again, to learn if the version still stands.
func (p *partial) resumeAt() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.resumable || p.contiguous == 0:
		return -1
	case p.contiguous == p.version.Total:
		return p.contiguous - 1
	}
	return p.contiguous
}

func (p *partial) wroteWithin(d time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.lastWrite) < d
}

// forbidResume keeps the bytes so far from being built on.
func (p *partial) forbidResume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resumable = false
}

func (p *partial) setTotal(total int64) { p.change(func() { p.version.Total = total }) }

// change runs edit under the lock, and reports the progress that results.
func (p *partial) change(edit func()) {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	p.mu.Lock()
	edit()
	p.reported = max(p.reported, p.done)
	done, total := p.reported, p.version.Total
	p.mu.Unlock()
	if p.progress != nil {
		p.progress(done, total)
	}
}

// restart drops all bytes, for those of version to follow.
func (p *partial) restart(version resume.Version, resumable bool) (err error) {
	p.digest.reset()
	if p.record != nil {
		err = p.record.remove()
	}
	if p.done > 0 {
		err = cmp.Or(err, p.file.Truncate(0))
	}
	p.change(func() {
		p.version, p.resumable, p.contiguous, p.detached, p.done, p.reported = version, resumable, 0, nil, 0, 0
	})
	p.digest.save() // The record takes its room before the file can fill the disk.
	return err
}

// dropDetached keeps only the contiguous start, for one stream to continue. No piece may be writing.
func (p *partial) dropDetached() error {
	p.change(func() { p.detached, p.done = nil, p.contiguous })
	return p.file.Truncate(p.length())
}

// write stores the next bytes of a piece.
func (p *partial) write(at *piece, data []byte) error {
	// A byte that was asked for again may have been hashed, and must stay as it is.
	known := min(max(p.length()-at.next, 0), int64(len(data)))
	data, at.next = data[known:], at.next+known
	from := at.next
	_, err := p.file.WriteAt(data, from)
	if err != nil {
		data, err = data[:p.shortWrite(from, len(data))], fault.Final(err)
	}
	at.next += int64(len(data))
	if file, ok := p.file.(*os.File); ok && from/writeBackEvery != at.next/writeBackEvery {
		startWriteBack(file, max(at.start, from-from%writeBackEvery), at.next)
	}
	p.change(func() { p.advance(at, from) })
	p.digest.wrote(data, from)
	return err
}

// shortWrite returns how many bytes of a failed write fitted on the disk. WriteAt's own count leaves them out.
func (p *partial) shortWrite(offset int64, length int) int64 {
	info, err := p.file.Stat()
	if err != nil || info.Size() >= offset+int64(length) {
		return 0
	}
	return max(info.Size()-offset, 0)
}

func (p *partial) advance(at *piece, from int64) {
	p.lastWrite = time.Now()
	p.done += at.next - from
	if at.start > p.contiguous {
		if p.detached == nil {
			p.detached = map[int64]int64{}
		}
		p.detached[at.start] = at.next
		return
	}
	p.contiguous = max(p.contiguous, at.next)
	for end, joins := p.detached[p.contiguous]; joins; end, joins = p.detached[p.contiguous] {
		delete(p.detached, p.contiguous)
		p.contiguous = end
	}
}

// commit verifies the file, flushes it and puts it in place.
func (p *partial) commit() (size int64, err error) {
	if err := p.digest.verify(); err != nil {
		return 0, err
	}
	ours, err := p.file.Stat()
	if err != nil {
		return 0, err
	}
	err = p.file.Sync()
	if unsupported(err) {
		err = nil
	}
	if err := cmp.Or(err, p.close()); err != nil {
		p.forbidResume() // After a failed flush, what can be read back need not be on the disk.
		return 0, err
	}
	// A lock may not reach across the machines that share a folder.
	if found, err := os.Lstat(p.path); err != nil || !os.SameFile(ours, found) {
		p.path = ""
		return 0, cmp.Or(err, errors.New("another process replaced the partial file"))
	}
	if err := os.Rename(p.path, p.paths.target); err != nil {
		return 0, err
	}
	p.path = ""
	syncFolder(p.paths.target)
	return p.contiguous, nil
}

// cleanUp follows success or failure. With keep, it leaves the contiguous
// start and its record, if a later call could build on them.
func (p *partial) cleanUp(keep bool) {
	_, resumable := p.source()
	keep = keep && resumable && p.length() > 0 && p.path != ""
	if keep && p.file != nil {
		_ = p.file.Truncate(p.length())
		_ = p.digest.finish() // If this fails, an earlier record still holds.
	}
	p.digest.stop()
	_ = p.close()
	if keep {
		p.record.close()
		if p.path != p.paths.part {
			_ = os.Rename(p.path, p.paths.part)
		}
		return
	}
	if p.record != nil {
		_ = p.record.remove()
	}
	if p.path != "" {
		_ = os.Remove(p.path)
	}
}

func (p *partial) close() error {
	file := p.file
	if file == nil {
		return nil
	}
	p.file = nil
	return file.Close()
}
