package wire

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const defaultUserAgent = "Go-http-client/1.1"

// Envelope is what the transport adds to a request's head.
type Envelope struct {
	Length    int64  // of the body; negative if unknown
	Chunked   bool   // wins over Length
	Close     bool   // announce "Connection: close"
	Gzip      bool   // ask for gzip
	Proxied   bool   // a proxy reads the request, so the target is a whole URL
	ProxyAuth string // the Proxy-Authorization value, if any
}

// AppendHead appends the head of req to dst. [Validate] has filled in header.
func AppendHead(dst []byte, req *http.Request, header *Header, env Envelope) ([]byte, error) {
	host, err := Host(req, env.Proxied)
	if err != nil {
		return dst, err
	}
	dst = append(dst, cmp.Or(req.Method, http.MethodGet)...)
	dst = append(dst, ' ')
	dst = appendTarget(dst, req, host, env.Proxied)
	dst = append(append(append(dst, " HTTP/1.1\r\nHost: "...), host...), "\r\n"...)
	if agent, set := header.Lookup("User-Agent"); !set {
		dst = append(dst, "User-Agent: "+defaultUserAgent+"\r\n"...)
	} else if len(agent) > 0 && agent[0] != "" {
		dst = appendField(dst, "User-Agent", agent[0])
	}
	if env.Close && !httpguts.HeaderValuesContainsToken(req.Header["Connection"], "close") {
		dst = appendField(dst, "Connection", "close")
	}
	dst = appendFraming(dst, req, env)
	dst = header.appendTo(dst, WrittenApart)
	if env.Gzip {
		dst = append(dst, "Accept-Encoding: gzip\r\n"...)
	}
	if env.ProxyAuth != "" {
		dst = appendField(dst, "Proxy-Authorization", env.ProxyAuth)
	}
	return append(dst, "\r\n"...), nil
}

// Host follows net/http in sending an empty Host for one that cannot be
// written, such as a socket's path (RFC 9112, section 3.2).
func Host(req *http.Request, proxied bool) (string, error) {
	host := cmp.Or(req.Host, req.URL.Host)
	if httpguts.ValidHostHeader(host) {
		return withoutZone(host), nil
	}
	host, err := httpguts.PunycodeHostPort(host)
	switch {
	case err != nil:
		return "", err
	case httpguts.ValidHostHeader(host):
		return withoutZone(host), nil
	case proxied:
		return "", errors.New("http: invalid Host header")
	}
	return "", nil
}

// withoutZone drops an IPv6 zone, which means nothing to another machine.
func withoutZone(host string) string {
	if !strings.HasPrefix(host, "[") {
		return host
	}
	end := max(strings.LastIndexByte(host, ']'), 0)
	if zone := strings.LastIndexByte(host[:end], '%'); zone >= 0 {
		return host[:zone] + host[end:]
	}
	return host
}

// appendTarget writes one of the forms of RFC 9112, section 3.2.
func appendTarget(dst []byte, req *http.Request, host string, proxied bool) []byte {
	u := req.URL
	switch {
	case proxied && u.Opaque == "":
		dst = append(append(append(dst, u.Scheme...), "://"...), host...)
	case req.Method == http.MethodConnect && u.Path == "":
		return append(dst, cmp.Or(u.Opaque, host)...)
	}
	if u.Opaque != "" || u.RawQuery == "" {
		return append(dst, u.RequestURI()...)
	}
	return append(append(append(dst, cmp.Or(u.EscapedPath(), "/")...), '?'), u.RawQuery...) // The same, without a new string.
}

func appendFraming(dst []byte, req *http.Request, env Envelope) []byte {
	switch {
	case env.Chunked:
		dst = appendField(dst, "Transfer-Encoding", "chunked")
		if len(req.Trailer) > 0 {
			dst = appendField(dst, "Trailer", TrailerNames(req.Trailer))
		}
	case env.Length > 0 || env.Length == 0 && StatesZeroLength(req):
		dst = append(strconv.AppendInt(append(dst, "Content-Length: "...), env.Length, 10), "\r\n"...)
	}
	return dst
}

// TrailerNames returns the value of the Trailer field that announces trailer.
func TrailerNames(trailer http.Header) string {
	names := slices.Collect(maps.Keys(trailer))
	for i, name := range names {
		names[i] = http.CanonicalHeaderKey(name)
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

// StatesZeroLength reports whether servers expect a length even for no body.
func StatesZeroLength(req *http.Request) bool {
	switch req.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch:
		return true
	case "", http.MethodGet, http.MethodHead:
		return false
	}
	return req.Body != nil && slices.Equal(req.TransferEncoding, []string{"identity"})
}

// WrittenApart reports whether the field is not taken from the header map. The
// fields that frame and route a request match in any case: a second spelling on
// the wire could turn a body into a request.
func WrittenApart(name string) bool {
	switch len(name) {
	case len("Host"):
		return strings.EqualFold(name, "Host")
	case len("Content-Length"):
		return strings.EqualFold(name, "Content-Length")
	case len("Transfer-Encoding"):
		return strings.EqualFold(name, "Transfer-Encoding")
	}
	return name == "User-Agent" || name == "Trailer"
}

// WrittenFields yields the fields of a head from [AppendHead], each name once
// for a run of its values.
func WrittenFields(head string) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		var current string
		var values []string
		for _, rest, _ := cutLine(head); rest != ""; {
			var line string
			line, rest, _ = cutLine(rest)
			name, value, _ := strings.Cut(line, ": ")
			if name != current {
				if values != nil && !yield(current, values) {
					return
				}
				current, values = name, nil
			}
			values = append(values, value)
		}
	}
}
