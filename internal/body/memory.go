// Package body holds the request and response bodies that the engines and the
// layers share: replayed, buffered, decoded and guarded ones.
package body

import (
	"bytes"
	"io"
	"reflect"
	"strings"
)

// memory is a *bytes.Reader, *bytes.Buffer or *strings.Reader: reading it never blocks or fails.
type memory interface {
	io.Reader
	Len() int
}

// nopCloser is the type in which http.NewRequest wraps a [memory]. As in net/http, only reflection sees through it.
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

// inMemory returns the reader behind body, or nil if that may block. Such a body needs no Close.
func inMemory(body io.ReadCloser) memory {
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

// view returns a body with m's unread bytes and a position of its own. Nothing
// is copied, and net/http still sees a body in memory.
func view(m memory) io.ReadCloser {
	switch r := m.(type) {
	case *bytes.Buffer:
		m = bytes.NewReader(r.Bytes())
	case *bytes.Reader:
		m = new(*r)
	case *strings.Reader:
		m = new(*r)
	}
	return io.NopCloser(m)
}

// appendUnread appends m's unread bytes to dst, and leaves m's position alone.
func appendUnread(dst []byte, m memory) []byte {
	switch r := m.(type) {
	case *bytes.Buffer:
		return append(dst, r.Bytes()...)
	case sizedReaderAt:
		start := len(dst)
		dst = append(dst, make([]byte, m.Len())...)
		_, _ = r.ReadAt(dst[start:], r.Size()-int64(m.Len()))
	}
	return dst
}

type sizedReaderAt interface {
	io.ReaderAt
	Size() int64
}

// consume moves m to its end, where net/http leaves a body that it has sent.
func consume(m memory) {
	switch r := m.(type) {
	case *bytes.Buffer:
		r.Next(r.Len())
	case io.Seeker:
		_, _ = r.Seek(0, io.SeekEnd)
	}
}
