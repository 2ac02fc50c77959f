package wire

import (
	"encoding/binary"
	"math/bits"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// untilControl returns the offset of the first control character in s, or its length.
func untilControl(s string) (i int) {
	const each, tops = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(s); i += 8 {
		// A subtraction sets a byte's top bit where it borrows. Only the lowest such byte is exact.
		word := binary.LittleEndian.Uint64([]byte(s[i : i+8]))
		if found := ((word - ' '*each) | ((word ^ 0x7f*each) - each)) &^ word & tops; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != 0x7f {
		i++
	}
	return i
}

func hasControl(s string) bool { return untilControl(s) < len(s) }

// ValidValue reports whether s may be a field's value.
func ValidValue(s string) bool { return !hasControl(s) || httpguts.ValidHeaderFieldValue(s) }

// cutLine splits off the first line, which may end in a bare LF (RFC 9112,
// section 2.2). plain tells that it holds no control character.
func cutLine(s string) (line, rest string, plain bool) {
	if end := untilControl(s); strings.HasPrefix(s[end:], "\r\n") {
		return s[:end], s[end+2:], true
	}
	line, rest, ended := strings.Cut(s, "\n")
	if ended {
		line = strings.TrimSuffix(line, "\r")
	}
	return line, rest, false
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func trimLeftBlanks(s string) string {
	for s != "" && isBlank(s[0]) {
		s = s[1:]
	}
	return s
}

func trimBlanks(s string) string {
	for s != "" && isBlank(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return trimLeftBlanks(s)
}

// excerpt is the part of foreign text that an error may quote.
func excerpt(s string) string {
	const longest = 64
	s, _, _ = strings.Cut(s, "?")
	return s[:min(len(s), longest)]
}
