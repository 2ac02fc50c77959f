package http2

import (
	"time"

	"github.com/steady/steady/internal/buffer"
)

// largestBatch bounds what a window holds back, which a distant server could have used.
const largestBatch = 1 << 20

// recvWindow is what the server may send, on a stream or on a connection.
type recvWindow struct {
	size      int
	shared    bool // by streams, so that what one leaves unread must not keep the rest from the others
	available int  // as the server sees it
	owed      int  // done with, but not yet given back
}

// take accounts for n bytes that arrived, and reports whether they were allowed.
func (w *recvWindow) take(n int) bool {
	w.available -= n
	return w.available >= 0
}

// giveBack returns the increment to send now that n more bytes are done with.
// That is 0 until a frame is worthwhile, or a shared window is about to run out.
func (w *recvWindow) giveBack(n int) (increment int) {
	w.owed += n
	if w.owed < min(w.size/8, largestBatch) && (!w.shared || w.owed < w.available) {
		return 0
	}
	increment, w.owed = w.owed, 0
	w.available += increment
	return increment
}

// grow enlarges the window with the next increment.
func (w *recvWindow) grow(n int) {
	w.size += n
	w.owed += n
}

// pace measures how fast a caller reads.
type pace struct {
	since time.Duration
	bytes int
}

// outruns notes a read of n bytes. It reports whether half the window has now gone in about one
// round trip, which shows that the window holds the caller back. Data comes in bursts, so two are allowed.
func (p *pace) outruns(n, window int, roundTrip time.Duration, now func() time.Duration) bool {
	if p.bytes == 0 {
		p.since = now()
	}
	p.bytes += n
	if p.bytes < window/2 {
		return false
	}
	p.bytes = 0
	return now()-p.since < 2*roundTrip
}

const largestChunk = 128 << 10

// chunks is the part of a response body that has arrived and is unread.
type chunks struct {
	list   []chunk
	length int
	first  [1]chunk // spares most bodies an allocation
}

type chunk struct {
	data   []byte
	memory *buffer.Buffer
}

// write appends p. expected is the length of the rest of the body, p included, or negative.
func (q *chunks) write(p []byte, expected int64) {
	q.length += len(p)
	if len(q.list) == 0 {
		q.list = q.first[:0]
	} else {
		last := &q.list[len(q.list)-1]
		n := min(len(p), cap(last.data)-len(last.data))
		last.data, p = append(last.data, p[:n]...), p[n:]
	}
	if len(p) > 0 {
		if expected < 0 {
			expected = int64(q.length)
		}
		memory := buffer.Get(max(len(p), int(min(expected, largestChunk))))
		q.list = append(q.list, chunk{append(memory.B[:0], p...), memory})
	}
}

func (q *chunks) read(p []byte) (n int) {
	for n < len(p) && len(q.list) > 0 {
		head := &q.list[0]
		copied := copy(p[n:], head.data)
		n += copied
		head.data = head.data[copied:]
		if len(head.data) == 0 {
			head.memory.Free()
			*head, q.list = chunk{}, q.list[1:]
		}
	}
	q.length -= n
	return n
}

func (q *chunks) discard() {
	for _, c := range q.list {
		c.memory.Free()
	}
	*q = chunks{}
}
