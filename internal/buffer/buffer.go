// Package buffer lends out scratch memory, so that an idle connection holds none.
package buffer

import (
	"math/bits"
	"sync"
)

// Buffers of 4 KiB to 256 KiB are recycled, in powers of two.
const (
	minShift = 12
	maxShift = 18
)

var pools [maxShift - minShift + 1]sync.Pool

// Buffer is scratch memory with arbitrary contents.
type Buffer struct{ B []byte }

// Get returns a buffer of at least size bytes.
func Get(size int) *Buffer {
	shift := max(bits.Len(uint(max(size, 1)-1)), minShift)
	if shift > maxShift {
		return &Buffer{B: make([]byte, size)}
	}
	if b, ok := pools[shift-minShift].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{B: make([]byte, 1<<shift)}
}

// Free recycles b, which may be nil. Nothing may use b.B afterwards.
func (b *Buffer) Free() {
	if b != nil && len(b.B) <= 1<<maxShift {
		pools[bits.Len(uint(len(b.B)))-1-minShift].Put(b)
	}
}
