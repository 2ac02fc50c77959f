package wire

import (
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Fields is a header with a rough set of its names. Most names that a client
// asks for are absent, and the set says so without hashing them.
type Fields struct {
	header http.Header
	names  uint64
}

func nameBit(name string) uint64 {
	return 1 << ((uint(len(name))*5 + uint(name[0]) + uint(name[len(name)-1])*3) % 64)
}

// Values returns the values of the field with this canonical name.
func (f Fields) Values(name string) []string {
	if f.names&nameBit(name) == 0 {
		return nil
	}
	return f.header[name]
}

// parseFields reads fields up to the first empty line, and returns what follows
// it. One array serves the first value of every name.
func parseFields(s string) (fields Fields, rest string, err error) {
	const mostPresized = 1000
	count := min(max(strings.Count(s, "\n")-1, 0), mostPresized)
	fields.header = make(http.Header, count)
	spare := make([]string, count)
	for {
		line, rest, plain := cutLine(s)
		s = rest
		if line == "" {
			return fields, s, nil
		}
		name, value, err := parseField(line)
		if err != nil {
			return fields, "", err
		}
		if s != "" && isBlank(s[0]) {
			value, s = unfold(value, s)
			plain = false
		}
		if !plain && !ValidValue(value) {
			return fields, "", malformedField(name)
		}
		if values := fields.Values(name); values != nil || len(spare) == 0 {
			fields.header[name] = append(values, value)
		} else {
			spare[0] = value
			fields.header[name], spare = spare[:1:1], spare[1:]
		}
		fields.names |= nameBit(name)
	}
}

// parseField splits a line and gives its name the canonical case. As in
// net/http, a name may hold spaces, and then keeps its spelling.
func parseField(line string) (name, value string, err error) {
	if isBlank(line[0]) {
		return "", "", fmt.Errorf("malformed MIME header initial line: %q", nameOf(trimLeftBlanks(line)))
	}
	canonical, wordStart := true, true
	for i := range len(line) {
		c := line[i]
		switch {
		case c == ':' && i > 0:
			name = line[:i]
			if !canonical {
				name = http.CanonicalHeaderKey(name)
			}
			return name, trimBlanks(line[i+1:]), nil
		case 'a' <= c && c <= 'z':
			canonical = canonical && !wordStart
		case 'A' <= c && c <= 'Z':
			canonical = canonical && wordStart
		case c != ' ' && !httpguts.IsTokenRune(rune(c)):
			return "", "", malformedField(line)
		}
		wordStart = c == '-'
	}
	return "", "", fmt.Errorf("malformed MIME header: missing colon: %q", nameOf(line))
}

// unfold joins continuation lines to value with spaces (RFC 9112, section 5.2).
func unfold(value, s string) (joined, rest string) {
	parts := []string{value}
	for s != "" && isBlank(s[0]) {
		var line string
		line, s, _ = cutLine(s)
		parts = append(parts, trimBlanks(line))
	}
	return trimLeftBlanks(strings.Join(parts, " ")), s
}

func malformedField(line string) error {
	return fmt.Errorf("malformed MIME header line: %q", nameOf(line))
}

// nameOf is the part of a field's line that holds no secret.
func nameOf(line string) string {
	if end := strings.IndexAny(line, ": ="); end >= 0 {
		line = line[:end]
	}
	return excerpt(line)
}
