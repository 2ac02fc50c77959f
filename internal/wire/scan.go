package wire

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// A HeadScanner finds the end of a response's head in input that arrives in
// pieces, looking at each byte a fixed number of times. Its zero value is ready.
type HeadScanner struct {
	searched int // no line ends between start and here
	start    int // of the unfinished line
	checked  int // lines that were found well-formed
}

// Scan is called with all the input so far. It returns the head's length, or 0
// if more is needed. It refuses a malformed line without waiting for the rest,
// since a server that does not speak HTTP may never send any.
func (s *HeadScanner) Scan(input []byte) (int, error) {
	first := s.start
	for {
		length := bytes.IndexByte(input[s.searched:], '\n')
		if length < 0 {
			s.searched = len(input)
			return 0, s.check(string(input[first:s.start]))
		}
		end := s.searched + length
		empty := end == s.start || end == s.start+1 && input[s.start] == '\r'
		s.start, s.searched = end+1, end+1
		if empty {
			return s.start, nil
		}
	}
}

// Truncated returns the error for input that ended before the head did.
func (s *HeadScanner) Truncated(input []byte) error {
	// A first line that cannot become a status line is no accident of the network.
	const prefix = "HTTP/"
	if n := min(len(input), len(prefix)); s.checked == 0 && string(input[:n]) != prefix[:n] {
		return s.check(string(input))
	}
	return io.ErrUnexpectedEOF
}

func (s *HeadScanner) check(lines string) (err error) {
	for ; lines != "" && err == nil; s.checked++ {
		var line string
		line, lines, _ = cutLine(lines)
		switch {
		case s.checked == 0:
			err = parseStatusLine(new(http.Response), line)
		case !ValidValue(line):
			err = malformedField(line)
		case s.checked == 1 || !isBlank(line[0]):
			_, _, err = parseField(line)
		}
	}
	return err
}

// HeadLimit returns the most bytes that a head may have, given
// http.Transport.MaxResponseHeaderBytes. The default is net/http's.
func HeadLimit(setting int64) int64 {
	if setting > 0 {
		return setting
	}
	return 10 << 20
}

// HeadLimitError reports a head that is longer than limit.
func HeadLimitError(limit int64) error {
	return fmt.Errorf("net/http: server response headers exceeded %d bytes; aborted", limit)
}
