package buffer

import "io"

// CopySize suits bulk transfers: few system calls, and still inside the CPU's cache.
const CopySize = 128 << 10

// Copy is io.Copy through a recycled buffer, using only Read and Write. It is
// how a body implements [io.WriterTo] on top of its own Read.
func Copy(dst io.Writer, src io.Reader) (written int64, err error) {
	b := Get(CopySize)
	defer b.Free()
	for {
		n, readErr := src.Read(b.B)
		if n > 0 {
			m, err := dst.Write(b.B[:n])
			written += int64(m)
			if err != nil {
				return written, err
			} else if m < n {
				return written, io.ErrShortWrite
			}
		}
		if readErr == io.EOF {
			return written, nil
		} else if readErr != nil {
			return written, readErr
		}
	}
}
