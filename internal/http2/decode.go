package http2

import (
	"fmt"
	"net/http"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/steady/steady/internal/wire"
)

const (
	// Each of a connection's caches holds this many entries, whose keys are this short.
	cacheEntries   = 256
	cacheKeyLength = 256
	// keptFields bounds the scratch lists that outlast a block.
	keptFields = 128
	// blockSlack is by how much an encoded block may exceed the head limit, and fail only its own stream.
	blockSlack = 1 << 20
)

// block is a decoded field block: a head, or a trailer.
type block struct {
	status string // "" if it has none
	header http.Header
	size   int64 // as SETTINGS_MAX_HEADER_LIST_SIZE counts
	err    error // why it is malformed
}

// field is a received field that has been checked.
type field struct {
	name  string // canonical; "" for one that is dropped
	value string
	size  int64
	err   error // why it is malformed
}

// decoder turns field blocks into headers. Every block must go through it, to keep its table in step with the server's.
type decoder struct {
	table *hpack.Decoder // emits into decoded
	limit int64
	names map[string]string // from the wire's spelling to field.name
	// literals spares decoding a field anew when a server, as nginx does, spells it out in every response.
	literals map[string]field

	fragments []byte
	decoded   hpack.HeaderField
	fields    []field
	regular   bool // the block is past its pseudo-headers
	block     block
}

func (d *decoder) init(tableSize int, limit int64) {
	d.table = hpack.NewDecoder(uint32(tableSize), func(f hpack.HeaderField) { d.decoded = f })
	d.limit, d.names, d.literals = limit, make(map[string]string), make(map[string]field)
}

// add takes a fragment. With the last one it returns the block, which is valid until the next call.
func (d *decoder) add(fragment []byte, last bool) (*block, error) {
	if !last || d.fragments != nil {
		if int64(len(d.fragments)+len(fragment)) > d.limit+blockSlack {
			return nil, fmt.Errorf("%w: %w", http2.ConnectionError(http2.ErrCodeEnhanceYourCalm), errHeadTooLarge)
		}
		d.fragments = append(d.fragments, fragment...)
		if !last {
			return nil, nil
		}
		fragment, d.fragments = d.fragments, nil
	}
	d.block, d.regular = block{}, false
	if err := d.decode(fragment); err != nil {
		return nil, violation(http2.ErrCodeCompression, err.Error())
	}
	d.block.header = d.takeHeader()
	return &d.block, nil
}

// decode hands hpack.Decoder one instruction at a time, each as a block of its own. Otherwise
// it would refuse a second table size update, which RFC 7541, section 4.2, allows.
func (d *decoder) decode(encoded []byte) error {
	for len(encoded) > 0 {
		length, kind := nextInstruction(encoded)
		instruction := encoded[:length]
		encoded = encoded[length:]
		if kind == standalone {
			if f, known := d.literals[string(instruction)]; known {
				d.addField(f)
				continue
			}
		}
		if _, err := d.table.Write(instruction); err != nil {
			return err
		}
		if err := d.table.Close(); err != nil {
			return err
		}
		if kind == sizeUpdate || d.block.err != nil {
			continue
		}
		f := d.check(d.decoded)
		if kind == standalone && length <= cacheKeyLength {
			remember(d.literals, string(instruction), f)
		}
		d.addField(f)
	}
	d.decoded = hpack.HeaderField{}
	return nil
}

// check applies RFC 9113, section 8.2.
func (d *decoder) check(raw hpack.HeaderField) field {
	f := field{name: raw.Name, value: textproto.TrimString(raw.Value), size: int64(raw.Size())}
	if !raw.IsPseudo() {
		f.name, f.err = d.canonical(raw.Name)
	}
	if f.err == nil && !wire.ValidValue(raw.Value) {
		f.err = fmt.Errorf("invalid header field value for %.64q", raw.Name)
	}
	return f
}

// addField applies the limit on size, and RFC 9113, section 8.3.
func (d *decoder) addField(f field) {
	b := &d.block
	b.size += f.size
	switch {
	case b.err != nil:
	case b.size > d.limit:
		b.err = errHeadTooLarge
	case f.err != nil:
		b.err = f.err
	case f.name == ":status" && f.value != "" && b.status == "" && !d.regular:
		b.status = f.value
	case strings.HasPrefix(f.name, ":"):
		b.err = fmt.Errorf("malformed response from server: invalid pseudo-header %.64q", f.name)
	case f.name == "":
		d.regular = true
	default:
		d.regular, d.fields = true, append(d.fields, f)
	}
}

func (d *decoder) canonical(name string) (string, error) {
	canonical, known := d.names[name]
	if known {
		return canonical, nil
	}
	if !httpguts.ValidHeaderFieldName(name) || name != strings.ToLower(name) {
		name, _, _ = strings.Cut(name, ":") // A whole line may have been put for the name.
		return "", fmt.Errorf("invalid header field name %.64q", name)
	}
	if !connectionSpecific(name) {
		canonical = http.CanonicalHeaderKey(name)
	}
	remember(d.names, name, canonical)
	return canonical, nil
}

// remember adds to a cache, and starts over when that is full.
func remember[V string | field | requestName](cache map[string]V, key string, value V) {
	if len(cache) == cacheEntries {
		clear(cache)
	}
	if len(key) <= cacheKeyLength {
		cache[key] = value
	}
}

// connectionSpecific reports whether HTTP/2 forbids the field with this lower-case name (RFC 9113, section 8.2.2).
func connectionSpecific(name string) bool {
	switch name {
	case "connection", "proxy-connection", "keep-alive", "transfer-encoding", "upgrade":
		return true
	}
	return false
}

// takeHeader empties d.fields. One array serves the first value of every name.
func (d *decoder) takeHeader() http.Header {
	header, values := make(http.Header, len(d.fields)), make([]string, len(d.fields))
	for i, f := range d.fields {
		values[i] = f.value
		header[f.name] = values[i : i+1 : i+1]
	}
	if len(header) < len(d.fields) { // Some name came twice.
		clear(header)
		for _, f := range d.fields {
			header[f.name] = append(header[f.name], f.value)
		}
	}
	d.fields = emptied(d.fields)
	return header
}

// emptied readies a scratch list for its next use, so that it pins nothing meanwhile.
func emptied[F field | hpack.HeaderField](fields []F) []F {
	if cap(fields) > keptFields {
		return nil
	}
	clear(fields)
	return fields[:0]
}
