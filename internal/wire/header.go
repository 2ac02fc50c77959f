package wire

import (
	"fmt"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Field is one name of a header, as the caller spelled it, with its values.
type Field struct {
	Name   string
	Values []string
}

// Header is a request's header or trailer that was found valid. It lists the
// fields that were checked, so that the map is walked only once.
type Header struct {
	Fields []Field // in the order of their names
	names  uint64  // as in [Fields]
}

// collect checks and lists the fields of a header or a trailer, as kind says.
func (h *Header) collect(kind string, header http.Header) error {
	h.Reset()
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			name, _, _ = strings.Cut(name, ":") // A whole line may have been put for the name.
			return fmt.Errorf("net/http: invalid %s field name %q", kind, excerpt(name))
		}
		for _, value := range values {
			if !ValidValue(value) {
				return fmt.Errorf("net/http: invalid %s field value for %q", kind, name)
			}
		}
		h.names |= nameBit(name)
		h.Fields = append(h.Fields, Field{name, values})
	}
	slices.SortFunc(h.Fields, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

// Reset empties h, and keeps its memory for the next request.
func (h *Header) Reset() {
	clear(h.Fields)
	h.Fields, h.names = h.Fields[:0], 0
}

// Values returns the values of the field with exactly this name.
func (h *Header) Values(name string) []string {
	values, _ := h.Lookup(name)
	return values
}

// Lookup is Values, and also tells a name without values from one that is absent.
func (h *Header) Lookup(name string) (values []string, set bool) {
	if h.names&nameBit(name) != 0 {
		for _, f := range h.Fields {
			if f.Name == name {
				return f.Values, true
			}
		}
	}
	return nil, false
}

// appendTo writes the fields in the order of their names.
func (h *Header) appendTo(dst []byte, skip func(name string) bool) []byte {
	for _, f := range h.Fields {
		if !skip(f.Name) {
			for _, value := range f.Values {
				dst = appendField(dst, f.Name, value)
			}
		}
	}
	return dst
}

func appendField(dst []byte, name, value string) []byte {
	dst = append(append(dst, name...), ": "...)
	return append(append(dst, textproto.TrimString(value)...), "\r\n"...)
}
