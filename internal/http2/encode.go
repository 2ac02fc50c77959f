package http2

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/internal/wire"
)

const (
	defaultUserAgent = "Go-http-client/2.0"
	keptBlockSize    = 16 << 10
)

// target is where a request goes (RFC 9113, section 8.3.1).
type target struct {
	authority string
	path      string // "" for CONNECT
}

func targetOf(req *http.Request) (target, error) {
	host, err := wire.Host(req, false)
	switch {
	case err != nil:
		return target{}, err
	case host == "":
		return target{}, errors.New("http2: invalid Host header")
	case req.Method == http.MethodConnect:
		return target{authority: host}, nil
	}
	path := req.URL.RequestURI()
	if req.URL.Opaque != "" {
		path = strings.TrimPrefix(path, req.URL.Scheme+"://"+host)
	}
	if !strings.HasPrefix(path, "/") && path != "*" {
		path, _, _ = strings.Cut(path, "?")
		return target{}, fmt.Errorf("http2: invalid request :path %.64q", path)
	}
	return target{host, path}, nil
}

// requestName is what the name of a request's field means for the wire.
type requestName struct {
	lower      string
	omitted    bool // forbidden, or not taken from the header map
	credential bool
}

// encoder makes field blocks in two steps, since a block that has been
// through the table must be sent: list the fields and check them, then encode.
type encoder struct {
	table  *hpack.Encoder // writes to block
	names  map[string]requestName
	fields []hpack.HeaderField
	size   int64 // of fields, as SETTINGS_MAX_HEADER_LIST_SIZE counts
	block  []byte
}

func (e *encoder) init(tableLimit int) {
	e.table, e.names = hpack.NewEncoder(e), make(map[string]requestName)
	e.table.SetMaxDynamicTableSizeLimit(uint32(tableLimit))
}

func (e *encoder) Write(p []byte) (int, error) {
	e.block = append(e.block, p...)
	return len(p), nil
}

func (e *encoder) name(spelled string) requestName {
	name, known := e.names[spelled]
	if !known {
		lower := strings.Clone(strings.ToLower(spelled))
		name = requestName{
			lower:      lower,
			omitted:    connectionSpecific(lower) || lower == "host" || lower == "content-length" || lower == "trailer",
			credential: origin.IsCredential(lower),
		}
		remember(e.names, strings.Clone(spelled), name) // The caller's string may be part of a large one.
	}
	return name
}

func (e *encoder) add(name, value string, credential bool) {
	e.fields = append(e.fields, hpack.HeaderField{Name: name, Value: value, Sensitive: credential})
	e.size += int64(len(name) + len(value) + fieldOverhead)
}

// listHead lists the head of r, whose body has this length, or a negative one if that is unknown.
func (e *encoder) listHead(r *conn.Request, to target, length int64) {
	e.add(":authority", to.authority, false)
	e.add(":method", cmp.Or(r.Method, http.MethodGet), false)
	if to.path != "" {
		e.add(":path", to.path, false)
		e.add(":scheme", r.URL.Scheme, false)
	}
	if len(r.Trailer) > 0 {
		e.add("trailer", wire.TrailerNames(r.Trailer), false)
	}
	hasAgent := e.listFields(&r.Fields)
	if length > 0 || length == 0 && wire.StatesZeroLength(r.Request) {
		e.add("content-length", strconv.FormatInt(length, 10), false)
	}
	if asksForGzip(r) {
		e.add("accept-encoding", "gzip", false)
	}
	if r.ProxyAuth != "" {
		e.add("proxy-authorization", r.ProxyAuth, true)
	}
	if !hasAgent {
		e.add("user-agent", defaultUserAgent, false)
	}
}

// asksForGzip follows net/http, which over HTTP/2 alone takes an empty Accept-Encoding for the caller's choice.
func asksForGzip(r *conn.Request) bool { return r.Gzip && len(r.Fields.Values("Accept-Encoding")) == 0 }

// listFields lists the caller's fields by RFC 9113, section 8.2.
func (e *encoder) listFields(header *wire.Header) (hasAgent bool) {
	hopByHop := header.Values("Connection")
	for _, f := range header.Fields {
		switch name := e.name(f.Name); {
		case name.lower == "te":
			if httpguts.HeaderValuesContainsToken(f.Values, "trailers") {
				e.add("te", "trailers", false)
			}
		case name.omitted || httpguts.HeaderValuesContainsToken(hopByHop, name.lower):
		case name.lower == "user-agent":
			hasAgent = true
			if len(f.Values) > 0 && f.Values[0] != "" {
				e.add(name.lower, textproto.TrimString(f.Values[0]), false)
			}
		case name.lower == "cookie":
			for _, value := range f.Values {
				e.listCrumbs(value)
			}
		default:
			for _, value := range f.Values {
				e.add(name.lower, textproto.TrimString(value), name.credential)
			}
		}
	}
	return hasAgent
}

func (e *encoder) listCrumbs(cookies string) {
	for crumb := range strings.SplitSeq(cookies, ";") {
		if crumb = textproto.TrimString(crumb); crumb != "" {
			e.add("cookie", crumb, true)
		}
	}
}

// encode returns the listed fields as a block, which is valid until reset.
func (e *encoder) encode() []byte {
	for i, f := range e.fields {
		// The first field goes through the table in any case, which may have a change of size to announce.
		if f.Sensitive && i > 0 {
			e.block = appendNeverIndexed(e.block, f)
		} else {
			_ = e.table.WriteField(f)
		}
	}
	return e.block
}

func (e *encoder) reset() {
	e.fields, e.size, e.block = emptied(e.fields), 0, e.block[:0]
	if cap(e.block) > keptBlockSize {
		e.block = nil
	}
}
