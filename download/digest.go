package download

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"sync"
	"time"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/layer"
)

// recordEvery bounds what a killed process loses.
const recordEvery = 250 * time.Millisecond

var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

// digest follows the contiguous start of a partial file on a goroutine of its own,
// reading it back from the page cache. So hashing overlaps the transfer, and is
// the same for one connection, for several, and for bytes kept from before.
type digest struct {
	part *partial
	want string // the expected SHA-256, or ""

	// These belong to the goroutine while it runs.
	sha    hash.Hash // nil if no SHA-256 is expected
	crc    uint32    // only with a record
	length int64
	err    error

	mu                sync.Mutex    // guards starting
	more, quit, ended chan struct{} // nil while no goroutine runs
}

// wrote tells that data is now in the file at offset.
func (d *digest) wrote(data []byte, offset int64) {
	if d.sha == nil && d.part.record == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.more == nil {
		// A small file is not worth a goroutine, unless it has a record to keep up to date.
		if d.part.record == nil && offset == d.length && offset+int64(len(data)) <= transferSize {
			d.add(data)
			return
		}
		d.more, d.quit, d.ended = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
		go d.follow()
	}
	layer.Signal(d.more)
}

func (d *digest) follow() {
	defer close(d.ended)
	var tick <-chan time.Time
	if d.part.record != nil {
		tick = time.Tick(recordEvery)
	}
	behind := make(chan struct{})
	close(behind)
	for work := d.more; d.err == nil; {
		select {
		case <-d.quit:
			return
		case <-tick:
			d.save()
		case <-work:
			end := d.part.length()
			d.err, work = d.step(d.part.file, end), d.more
			if d.length < end {
				work = behind
			}
		}
	}
}

// read takes in all the bytes before end.
func (d *digest) read(ctx context.Context, file io.ReaderAt, end int64) error {
	for d.length < end {
		if err := cmp.Or(context.Cause(ctx), d.step(file, end)); err != nil {
			return err
		}
	}
	return nil
}

// step takes in the next bytes before end.
func (d *digest) step(file io.ReaderAt, end int64) error {
	buf := buffer.Get(transferSize)
	defer buf.Free()
	data := buf.B[:min(int64(len(buf.B)), end-d.length)]
	if _, err := file.ReadAt(data, d.length); err != nil {
		return err
	}
	d.add(data)
	return nil
}

func (d *digest) add(data []byte) {
	if d.sha != nil {
		d.sha.Write(data)
	}
	if d.part.record != nil {
		d.crc = crc32.Update(d.crc, castagnoli(), data)
	}
	d.length += int64(len(data))
}

// save records the bytes taken in so far. A failure only costs a later call some of them.
func (d *digest) save() {
	if version, resumable := d.part.source(); resumable && d.part.record != nil {
		_ = d.part.record.store(version, d.length, d.crc)
	}
}

// stop ends the goroutine. No piece may be writing.
func (d *digest) stop() {
	if d.more != nil {
		close(d.quit)
		<-d.ended
		d.more = nil
	}
}

// finish takes in all of the contiguous start, and records it.
func (d *digest) finish() error {
	d.stop()
	if d.err == nil {
		d.err = d.read(context.Background(), d.part.file, d.part.length())
	}
	d.save()
	return d.err
}

// verify holds the contiguous start against the expected SHA-256, if there is one.
func (d *digest) verify() error {
	if d.sha == nil {
		d.stop()
		return nil
	}
	if err := d.finish(); err != nil {
		return err
	}
	if got := hex.EncodeToString(d.sha.Sum(nil)); got != d.want {
		return fmt.Errorf("%w: SHA-256 is %s, not %s", ErrChecksum, got, d.want)
	}
	return nil
}

func (d *digest) reset() {
	d.stop()
	if d.sha != nil {
		d.sha.Reset()
	}
	d.crc, d.length, d.err = 0, 0, nil
}
