package socket

import (
	"runtime"
	"sync"
	"time"
)

const (
	// largestBatch small writes fit well into freshFor.
	largestBatch = 8
	// freshFor is how long a batch's check counts. A request that is held up for longer makes its own.
	freshFor = 100 * time.Microsecond
)

// A Batcher lines up the requests that become ready together, each on its own
// connection. One system call then checks all their sockets, and the writes follow
// each other, which wakes a peer on the same machine only once. It never waits for
// more requests, only for the goroutines that are ready to run. The zero value works.
type Batcher struct {
	mu   sync.Mutex
	open *batch // takes further sockets; may be nil
	pace pacer
}

type batch struct {
	begun   time.Time
	sockets socketSet // fixed once the batch is no longer open

	check   sync.Once
	checked time.Duration // after begun
}

// findsEmpty reports true only if fd was open, with nothing to read, at a
// moment during the call and within freshFor of its return.
func (b *Batcher) findsEmpty(fd uintptr) bool {
	joined, place := b.join(fd)
	if joined == nil {
		return false
	}
	runtime.Gosched()
	joined.check.Do(func() { b.close(joined) })
	return joined.vouchesFor(place)
}

func (b *Batcher) join(fd uintptr) (joined *batch, place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		if b.pace.skip() {
			return nil, 0
		}
		b.open = &batch{begun: time.Now()}
	}
	joined, place = b.open, b.open.sockets.add(fd)
	if joined.sockets.len == largestBatch {
		b.open = nil
	}
	return joined, place
}

func (x *batch) vouchesFor(place int) bool {
	return x.sockets.empty(place) && time.Since(x.begun)-x.checked < freshFor
}

// close admits no further socket to x, and checks those that it has.
func (b *Batcher) close(x *batch) {
	x.checked = time.Since(x.begun)
	b.mu.Lock()
	if b.open == x {
		b.open = nil
	}
	b.pace.note(x.checked, x.sockets.len == 1)
	b.mu.Unlock()
	x.sockets.check()
}
