package wire

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
)

// LengthError is net/http's complaint about a body that is not as long as announced.
func LengthError(announced, actual int64) error {
	return fmt.Errorf("http: ContentLength=%d with Body length %d", announced, actual)
}

// WriteSized copies exactly length bytes from body to w through buf. It never
// writes more, and withholds the last piece when it can see that body is longer.
func WriteSized(w io.Writer, body io.Reader, length int64, buf []byte) error {
	const mostCounted = 1 << 20 // An overlong body may be endless.
	for done := int64(0); ; {
		n, err := body.Read(buf)
		done += int64(n)
		if done > length {
			rest, _ := io.CopyN(io.Discard, body, mostCounted)
			return LengthError(length, done+rest)
		}
		if err != nil && err != io.EOF {
			return err
		}
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			if done < length {
				return LengthError(length, done)
			}
			return nil
		}
	}
}

// WriteChunked sends each piece that body yields as one chunk, in one write.
// It reads *trailer only after body has ended, since body may fill it in.
func WriteChunked(w io.Writer, body io.Reader, trailer *http.Header, buf []byte) error {
	const framingRoom = 32
	piece, out := buf[:len(buf)/2-framingRoom], bytes.NewBuffer(buf[len(buf)/2:][:0])
	chunks := httputil.NewChunkedWriter(out)
	for ended := false; !ended; out.Reset() {
		n, err := body.Read(piece)
		ended = err == io.EOF
		if err != nil && !ended {
			return err
		}
		_, _ = chunks.Write(piece[:n])
		if ended {
			fields, err := ValidateTrailer(*trailer)
			if err != nil {
				return err
			}
			_ = chunks.Close()
			lines := fieldWriter{dst: out.AvailableBuffer()}
			lines.addAll(fields, frames)
			out.Write(lines.dst)
			out.WriteString("\r\n")
		}
		if out.Len() > 0 {
			if _, err := w.Write(out.Bytes()); err != nil {
				return err
			}
		}
	}
	return nil
}
