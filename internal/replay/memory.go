package replay

import (
	"bytes"
	"io"
	"reflect"
	"strings"
)

// Memory is a body whose bytes are all at hand: reading it never blocks or fails.
type Memory interface {
	io.Reader
	io.WriterTo
	Len() int
}

// nopCloser is the type in which http.NewRequest wraps the readers of [InMemory].
var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// unwrap returns the reader inside an io.NopCloser, or else body.
func unwrap(body io.ReadCloser) io.Reader {
	if reflect.TypeOf(body) == nopCloser {
		if inner, ok := reflect.TypeAssert[io.Reader](reflect.ValueOf(body).Field(0)); ok {
			return inner
		}
	}
	return body
}

// InMemory returns the *bytes.Reader, *bytes.Buffer or *strings.Reader behind
// body, or nil. Such a body needs no Close.
func InMemory(body io.ReadCloser) Memory {
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		if r != nil {
			return r
		}
	case *bytes.Buffer:
		if r != nil {
			return r
		}
	case *strings.Reader:
		if r != nil {
			return r
		}
	}
	return nil
}

// Detach consumes m and returns a body with the same bytes and a position of
// its own, so that GetBody may rewind m while that body is still being read.
// Nothing is copied, and net/http still sees a body in memory.
func Detach(m Memory) io.ReadCloser {
	switch r := m.(type) {
	case *bytes.Buffer:
		return io.NopCloser(bytes.NewReader(r.Next(r.Len())))
	case *bytes.Reader:
		return detachReader(r)
	case *strings.Reader:
		return detachReader(r)
	}
	return io.NopCloser(m)
}

func detachReader[R bytes.Reader | strings.Reader, P interface {
	*R
	io.ReadSeeker
}](r P) io.ReadCloser {
	private := *r
	_, _ = r.Seek(0, io.SeekEnd)
	return io.NopCloser(P(&private))
}
