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
	// A connection remembers this many field names in each direction, if they are this short.
	cachedNames      = 256
	cachedNameLength = 64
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

// decoder turns field blocks into headers. Every block must go through it, to keep its table in step with the server's.
type decoder struct {
	table     *hpack.Decoder
	limit     int64
	names     map[string]string // to the canonical name, or to "" for a field that is dropped
	fragments []byte
	fields    []hpack.HeaderField
	regular   bool // the block is past its pseudo-headers
	block     block
}

func (d *decoder) init(tableSize int, limit int64) {
	d.table, d.limit, d.names = hpack.NewDecoder(uint32(tableSize), d.emit), limit, make(map[string]string)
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
	d.table.SetEmitEnabled(true)
	if err := d.decode(fragment); err != nil {
		return nil, violation(http2.ErrCodeCompression, err.Error())
	}
	d.block.header = d.takeHeader()
	return &d.block, nil
}

// decode feeds each leading table size update as a block of its own, since
// hpack.Decoder refuses a second one, which RFC 7541, section 4.2, allows.
func (d *decoder) decode(encoded []byte) error {
	for len(encoded) > 0 {
		n := leadingSizeUpdate(encoded)
		if n == 0 {
			n = len(encoded)
		}
		if _, err := d.table.Write(encoded[:n]); err != nil {
			return err
		}
		if err := d.table.Close(); err != nil {
			return err
		}
		encoded = encoded[n:]
	}
	return nil
}

// leadingSizeUpdate returns the length of the table size update that starts p, or 0.
func leadingSizeUpdate(p []byte) int {
	const kindMask, kind, prefixFull, continued = 0xe0, 0x20, 0x1f, 0x80
	if p[0]&kindMask != kind {
		return 0
	}
	n := 1
	for more := p[0]&prefixFull == prefixFull; more && n < len(p); n++ {
		more = p[n]&continued != 0
	}
	return n
}

func (d *decoder) emit(f hpack.HeaderField) {
	d.block.err = d.addField(f)
	if d.block.err != nil {
		d.table.SetEmitEnabled(false)
	}
}

// addField applies RFC 9113, sections 8.2 and 8.3.
func (d *decoder) addField(f hpack.HeaderField) error {
	d.block.size += int64(f.Size())
	if d.block.size > d.limit {
		return errHeadTooLarge
	}
	if f.IsPseudo() {
		if f.Name != ":status" || f.Value == "" || d.block.status != "" || d.regular {
			return fmt.Errorf("malformed response from server: invalid pseudo-header %.64q", f.Name)
		}
		d.block.status = f.Value
		return nil
	}
	d.regular = true
	name, err := d.canonical(f.Name)
	if err != nil || name == "" {
		return err
	}
	if !wire.ValidValue(f.Value) {
		return fmt.Errorf("invalid header field value for %.64q", f.Name)
	}
	d.fields = append(d.fields, hpack.HeaderField{Name: name, Value: textproto.TrimString(f.Value)})
	return nil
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

// remember adds to a cache of names, and starts over when that is full.
func remember[V string | requestName](cache map[string]V, name string, value V) {
	if len(cache) == cachedNames {
		clear(cache)
	}
	if len(name) <= cachedNameLength {
		cache[strings.Clone(name)] = value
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
		values[i] = f.Value
		header[f.Name] = values[i : i+1 : i+1]
	}
	if len(header) < len(d.fields) { // Some name came twice.
		clear(header)
		for _, f := range d.fields {
			header[f.Name] = append(header[f.Name], f.Value)
		}
	}
	d.fields = emptied(d.fields)
	return header
}

// emptied readies a scratch list for its next use, so that it pins nothing meanwhile.
func emptied(fields []hpack.HeaderField) []hpack.HeaderField {
	if cap(fields) > keptFields {
		return nil
	}
	clear(fields)
	return fields[:0]
}
