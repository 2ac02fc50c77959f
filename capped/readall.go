package capped

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strings"

	"github.com/steady/steady/internal/body"
)

// ReadAll reads r to its end, or fails with [ErrBodyTooLarge] as soon as it has
// more than maxBody bytes. A maxBody of 0 means no cap. It returns no bytes
// with an error, so a part cannot be taken for all of it.
func ReadAll(r io.Reader, maxBody int64) ([]byte, error) {
	switch {
	case r == nil:
		return nil, errors.New("capped: nil reader")
	case maxBody < 0:
		return nil, negativeLimit(maxBody)
	case maxBody == 0 || maxBody == math.MaxInt64:
		maxBody = math.MaxInt64 - 1
	}
	var data []byte
	var err error
	if length := knownLength(r); length <= 0 {
		data, err = io.ReadAll(io.LimitReader(r, maxBody+1))
	} else if int64(length) > maxBody {
		return nil, tooLarge(maxBody)
	} else {
		data = make([]byte, length)
		_, err = io.ReadFull(r, data)
	}
	switch {
	case int64(len(data)) > maxBody:
		return nil, tooLarge(maxBody)
	case err != nil:
		return nil, err
	}
	return data, nil
}

// knownLength is 0 unless r is in memory. A Content-Length is only the server's word.
func knownLength(r io.Reader) int {
	switch r.(type) {
	case *body.Buffered, *bytes.Reader, *bytes.Buffer, *strings.Reader:
		return r.(interface{ Len() int }).Len() //nolint:forcetypeassert // Each of these has it.
	}
	return 0
}
