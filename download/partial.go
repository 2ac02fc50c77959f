package download

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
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
}

// partial is "<dest>.part" and what is known of its bytes. Several pieces may
// write to it at once; its other methods are for one goroutine.
type partial struct {
	target   string
	file     storage // nil once closed
	digest   *digest
	record   *recordFile // nil without KeepPartial
	progress func(done, total int64)

	reporting sync.Mutex // keeps calls of progress apart and in order; taken before mu
	mu        sync.Mutex
	version   resume.Version
	resumable bool
	unbroken  int64           // the length of the start that has no gap
	islands   map[int64]int64 // the start and end of each piece beyond that
	done      int64
	lastWrite time.Time
}

func (p *partial) source() (version resume.Version, resumable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.version, p.resumable
}

func (p *partial) length() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unbroken
}

func (p *partial) complete() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unbroken == p.version.Total
}

// resumeAt returns the first byte to ask for, or -1 to ask without a Range. With
// every byte there, the last is asked for again, to learn if the version still stands.
func (p *partial) resumeAt() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.resumable || p.unbroken == 0:
		return -1
	case p.unbroken == p.version.Total:
		return p.unbroken - 1
	}
	return p.unbroken
}

func (p *partial) wroteWithin(d time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.lastWrite) < d
}

// distrust keeps the bytes so far from being built on.
func (p *partial) distrust() {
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
	done, total := p.done, p.version.Total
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
	p.change(func() { p.version, p.resumable, p.unbroken, p.islands, p.done = version, resumable, 0, nil, 0 })
	return err
}

// write stores the next bytes of a piece.
func (p *partial) write(at *piece, data []byte) error {
	// A byte that was asked for again may have been hashed, and must stay as it is.
	known := min(max(p.length()-at.next, 0), int64(len(data)))
	data, at.next = data[known:], at.next+known
	if _, err := p.file.WriteAt(data, at.next); err != nil {
		return fault.Final(err)
	}
	from := at.next
	at.next += int64(len(data))
	if file, ok := p.file.(*os.File); ok && from/writeBackEvery != at.next/writeBackEvery {
		startWriteBack(file, max(at.start, from-from%writeBackEvery), at.next)
	}
	p.change(func() { p.advance(at, from) })
	p.digest.wake()
	return nil
}

func (p *partial) advance(at *piece, from int64) {
	p.lastWrite = time.Now()
	p.done += at.next - from
	if at.start > p.unbroken {
		if p.islands == nil {
			p.islands = map[int64]int64{}
		}
		p.islands[at.start] = at.next
		return
	}
	p.unbroken = max(p.unbroken, at.next)
	for end, joins := p.islands[p.unbroken]; joins; end, joins = p.islands[p.unbroken] {
		delete(p.islands, p.unbroken)
		p.unbroken = end
	}
}

// commit verifies the file, flushes it and puts it in place.
func (p *partial) commit(wantSHA256 string) (size int64, err error) {
	if wantSHA256 != "" {
		if err := p.digest.finish(); err != nil {
			return 0, err
		}
		if got := hex.EncodeToString(p.digest.sha.Sum(nil)); got != wantSHA256 {
			return 0, fmt.Errorf("%w: SHA-256 is %s, not %s", ErrChecksum, got, wantSHA256)
		}
	}
	p.digest.stop()
	if err := cmp.Or(p.file.Sync(), p.close()); err != nil {
		p.distrust() // After a failed flush, what can be read back need not be on the disk.
		return 0, err
	}
	if err := os.Rename(p.target+partSuffix, p.target); err != nil {
		return 0, err
	}
	p.distrust()
	syncFolder(p.target)
	return p.unbroken, nil
}

// leave cleans up after success or failure. With keep, it leaves the unbroken
// start and its record, if a later call could build on them.
func (p *partial) leave(keep bool) {
	_, resumable := p.source()
	if keep = keep && resumable && p.length() > 0; keep && p.file != nil {
		_ = p.digest.finish() // If this fails, an earlier record still holds.
		_ = p.file.Truncate(p.length())
	}
	p.digest.stop()
	_ = p.close()
	if p.record != nil {
		p.record.close()
	}
	if !keep {
		_ = os.Remove(p.target + recordSuffix)
		_ = os.Remove(p.target + partSuffix)
	}
}

func (p *partial) close() error {
	file := p.file
	if p.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
