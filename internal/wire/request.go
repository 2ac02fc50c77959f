package wire

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/idna"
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
	dst = append(append(dst, cmp.Or(req.Method, http.MethodGet)...), ' ')
	w := fieldWriter{dst: append(appendTarget(dst, req, host, env.Proxied), " HTTP/1.1\r\n"...)}
	w.addHead(req, host, header, env)
	return append(w.dst, "\r\n"...), nil
}

// VisitHead shows visit the fields that [AppendHead] writes, in their order.
func VisitHead(req *http.Request, header *Header, env Envelope, visit func(name string, values []string)) {
	host, _ := Host(req, env.Proxied)
	(&fieldWriter{visit: visit}).addHead(req, host, header, env)
}

func (w *fieldWriter) addHead(req *http.Request, host string, header *Header, env Envelope) {
	w.add("Host", host)
	if agent, set := header.Lookup("User-Agent"); !set {
		w.add("User-Agent", defaultUserAgent)
	} else if len(agent) > 0 && agent[0] != "" {
		w.add("User-Agent", trimBlanks(agent[0]))
	}
	if env.Close && !httpguts.HeaderValuesContainsToken(req.Header["Connection"], "close") {
		w.add("Connection", "close")
	}
	switch {
	case env.Chunked:
		w.add("Transfer-Encoding", "chunked")
		if len(req.Trailer) > 0 {
			w.add("Trailer", TrailerNames(req.Trailer))
		}
	case env.Length > 0 || env.Length == 0 && StatesZeroLength(req):
		w.add("Content-Length", strconv.FormatInt(env.Length, 10))
	}
	w.addAll(header, WrittenApart)
	if env.Gzip {
		w.add("Accept-Encoding", "gzip")
	}
	if env.ProxyAuth != "" {
		w.add("Proxy-Authorization", env.ProxyAuth)
	}
}

// Host follows net/http in sending an empty Host for one that cannot be
// written, such as a socket's path (RFC 9112, section 3.2).
func Host(req *http.Request, proxied bool) (string, error) {
	host := cmp.Or(req.Host, req.URL.Host)
	if httpguts.ValidHostHeader(host) {
		return withoutZone(host), nil
	}
	if host == req.URL.Host { // It must be the name that is dialed, and that TLS asks for.
		name := req.URL.Hostname()
		if ascii, err := idna.Lookup.ToASCII(name); err == nil {
			host = strings.Replace(host, name, ascii, 1)
		}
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
