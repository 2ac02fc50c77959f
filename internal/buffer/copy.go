package buffer

import "io"

// CopySize suits bulk transfers: few system calls, and still inside the CPU's cache.
const CopySize = 128 << 10

// Copy is io.Copy through a recycled buffer, using only Read and Write. It is
// how a body implements [io.WriterTo] on top of its own Read.
func Copy(dst io.Writer, src io.Reader) (int64, error) {
	b := Get(CopySize)
	defer b.Free()
	return io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, b.B)
}
