package http1

import (
	"io"
	"os"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/wire"
)

func (u *upload) sendBody() error {
	if u.envelope.Length > 0 {
		if direct, err := u.body.Direct(u.sendDirect); direct {
			return err
		}
	}
	buf := buffer.Get(max(buffer.CopySize, u.conn.base.WriteBufferSize))
	defer buf.Free()
	switch {
	case u.envelope.Chunked:
		return wire.WriteChunked(u, u, u.trailer, buf.B)
	case u.envelope.Length > 0:
		return wire.WriteSized(u, u, u.envelope.Length, buf.B)
	}
	_, err := io.CopyBuffer(u, u.body, buf.B)
	return err
}

// sendDirect spares the copy through a buffer: a file goes by sendfile.
func (u *upload) sendDirect(source io.Reader, size int64) (err error) {
	length := u.envelope.Length
	if size != length {
		return wire.LengthError(length, size)
	}
	var sent int64
	if file, isFile := source.(*os.File); isFile {
		sent, err = u.sendFile(file)
	} else {
		sent, err = io.Copy(countingWriter{u}, source)
	}
	if err == nil && sent != length {
		return wire.LengthError(length, sent)
	}
	return err
}

func (u *upload) sendFile(file *os.File) (sent int64, err error) {
	length := u.envelope.Length
	sink, takesFiles := u.conn.sock.Public().(io.ReaderFrom)
	if !takesFiles {
		return buffer.Copy(countingWriter{u}, io.LimitReader(file, length))
	}
	for n := int64(1); sent < length && n > 0 && err == nil; sent += n {
		piece := min(length-sent, int64(u.piece))
		u.unread.Add(-piece)
		n, err = sink.ReadFrom(io.LimitReader(file, piece))
		u.watch.Progress()
	}
	if err != nil && readable(file) {
		u.writeErr = err
	}
	return sent, err
}

// readable tells which side of a failed sendfile was at fault.
func readable(file *os.File) bool {
	_, err := file.Read(make([]byte, 1))
	return err == nil || err == io.EOF
}

// Read reads the body, and counts what is left of it.
func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	u.unread.Add(-int64(n))
	if err != nil {
		u.unread.Store(0)
	}
	return n, err
}

// Write sends to the socket, and tells its failures apart from the body's.
func (u *upload) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && u.writeErr == nil; written += n {
		n, u.writeErr = u.conn.sock.Write(p[written:min(written+u.piece, len(p))])
		u.watch.Progress()
	}
	return written, u.writeErr
}

// countingWriter takes the bytes of a body that does not pass through [upload.Read].
type countingWriter struct{ *upload }

func (w countingWriter) Write(p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		piece := p[written:min(written+largeWrite, len(p))]
		w.unread.Add(-int64(len(piece)))
		n, err = w.upload.Write(piece)
	}
	return written, err
}

// WriteString keeps io.WriteString from copying a large string in one piece.
func (w countingWriter) WriteString(s string) (written int, err error) {
	buf := buffer.Get(buffer.CopySize)
	defer buf.Free()
	for n := 0; written < len(s) && err == nil; written += n {
		n, err = w.Write(buf.B[:copy(buf.B, s[written:])])
	}
	return written, err
}
