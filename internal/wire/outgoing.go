package wire

import (
	"fmt"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

type field struct {
	name   string
	values []string
}

// Outgoing is a header or trailer that was found valid. It lists the fields that
// were checked, so that the map is walked only once.
type Outgoing struct {
	names uint64 // as in Fields
	count int
	few   [8]field
	many  []field // in place of few, if that is too short
}

// collect checks and lists the fields of a header or a trailer, as kind says.
func (o *Outgoing) collect(kind string, header http.Header) error {
	if o.names, o.count, o.many = 0, len(header), nil; len(header) > len(o.few) {
		o.many = make([]field, len(header))
	}
	unfilled := o.list()
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			name, _, _ = strings.Cut(name, ":") // A whole line may have been put for the name.
			return fmt.Errorf("net/http: invalid %s field name %q", kind, excerpt(name))
		}
		for _, value := range values {
			if !validValue(value) {
				return fmt.Errorf("net/http: invalid %s field value for %q", kind, name)
			}
		}
		o.names |= nameBit(name)
		unfilled[0], unfilled = field{name, values}, unfilled[1:]
	}
	return nil
}

func (o *Outgoing) list() []field {
	if o.many != nil {
		return o.many
	}
	return o.few[:o.count]
}

// Values returns the values of the field with exactly this name.
func (o *Outgoing) Values(name string) []string {
	values, _ := o.lookup(name)
	return values
}

func (o *Outgoing) lookup(name string) (values []string, set bool) {
	if o.names&nameBit(name) != 0 {
		for _, f := range o.list() {
			if f.name == name {
				return f.values, true
			}
		}
	}
	return nil, false
}

// appendTo writes the fields in the order of their names.
func (o *Outgoing) appendTo(dst []byte, skip func(name string) bool) []byte {
	fields := o.list()
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	for _, f := range fields {
		if !skip(f.name) {
			for _, value := range f.values {
				dst = appendField(dst, f.name, value)
			}
		}
	}
	return dst
}

func appendField(dst []byte, name, value string) []byte {
	dst = append(append(dst, name...), ": "...)
	return append(append(dst, textproto.TrimString(value)...), "\r\n"...)
}
