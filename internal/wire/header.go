package wire

import (
	"fmt"
	"net/http"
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
	if h.stillLists(header) {
		return nil
	}
	h.Reset()
	h.Fields, h.names = h.Fields[:0], 0
	defer func() { // Also after an error, since the next request may use the list.
		slices.SortFunc(h.Fields, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
	}()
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
	return nil
}

// stillLists brings h up to date if header has the names that it had, and valid
// values. That is quicker than a walk and a sort, and a program's requests mostly do.
func (h *Header) stillLists(header http.Header) bool {
	if len(h.Fields) != len(header) {
		return false
	}
	for i := range h.Fields {
		f := &h.Fields[i]
		values, found := header[f.Name]
		if !found || slices.ContainsFunc(values, func(value string) bool { return !ValidValue(value) }) {
			return false
		}
		f.Values = values
	}
	return true
}

// Reset lets go of the values. The names stay, since the next request may have the same.
func (h *Header) Reset() {
	for i := range h.Fields {
		h.Fields[i].Values = nil
	}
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

// fieldWriter appends fields as lines, or else shows them to visit.
type fieldWriter struct {
	dst   []byte
	visit func(name string, values []string)
}

func (w *fieldWriter) add(name, value string) {
	if w.visit != nil {
		w.visit(name, []string{value})
		return
	}
	w.dst = append(append(append(append(w.dst, name...), ": "...), value...), "\r\n"...)
}

func (w *fieldWriter) addAll(h *Header, skip func(name string) bool) {
	for _, f := range h.Fields {
		switch {
		case skip(f.Name) || len(f.Values) == 0:
		case w.visit != nil:
			trimmed := make([]string, len(f.Values))
			for i, value := range f.Values {
				trimmed[i] = trimBlanks(value)
			}
			w.visit(f.Name, trimmed)
		default:
			for _, value := range f.Values {
				w.add(f.Name, trimBlanks(value))
			}
		}
	}
}
