package redirect

import (
	"hash/maphash"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

// passedDown is a request as it went to Next.
type passedDown struct {
	header http.Header // the map itself, which may have been edited since
	fields []field
	user   *url.Userinfo
	query  string

	trace   httptrace.ClientTrace
	mu      sync.Mutex
	written []field // the last head that a transport wrote for it
}

func snapshot(req *http.Request) *passedDown {
	return &passedDown{header: req.Header, fields: fieldsOf(req.Header), user: req.URL.User, query: req.URL.RawQuery}
}

// traced returns a copy of req that tells p what is written, since middleware need not show that in Response.Request.
func (p *passedDown) traced(req *http.Request) *http.Request {
	const addedByTransport = 6
	p.written = make([]field, 0, len(p.fields)+addedByTransport)
	p.trace.WroteHeaderField = p.wroteField
	return req.WithContext(httptrace.WithClientTrace(req.Context(), &p.trace))
}

func (p *passedDown) wroteField(name string, values []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case name == "Host" || name == ":authority": // A new head. An earlier one may have been a request for a token.
		p.written = p.written[:0]
	case !strings.EqualFold(name, "Proxy-Authorization"): // The transport adds that itself, for its proxy.
		p.written = append(p.written, field{name, values})
	}
}

// sentFields returns the fields that resp's request shows, and those that were written.
func (p *passedDown) sentFields(resp *http.Response) []field {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append(fieldsOf(resp.Request.Header), p.written...)
}

type field struct {
	name   string
	values []string
}

// hasMiddleware reports whether anything at or below next may change a request.
// Only then is it worth recording the header of each.
func hasMiddleware(next http.RoundTripper) bool {
	switch next := layer.OrDefault(next).(type) {
	case *capped.Transport:
		return hasMiddleware(next.Next)
	case *retry.Transport:
		return hasMiddleware(next.Next)
	case *pool.Transport, *http.Transport:
		return false
	}
	return true
}

func fieldsOf(header http.Header) []field {
	fields := make([]field, 0, len(header))
	for name, values := range header {
		fields = append(fields, field{name, values})
	}
	return fields
}

// credentialAdded names a credential that middleware below t put on resp's request, or returns "".
// It overlooks those that the redirect layers below t take off, or refuse the hop for, themselves.
func (t *Transport) credentialAdded(resp *http.Response, passed *passedDown, below []*state) string {
	sent, fields := resp.Request, passed.fields
	for _, f := range passed.sentFields(resp) {
		name, values := f.name, f.values
		if !t.isCredential(name) || slices.ContainsFunc(below, func(s *state) bool { return s.owner.isCredential(name) }) {
			continue
		}
		var added bool
		if strings.EqualFold(name, "Cookie") {
			added = cookieAdded(values, valuesOf(fields, name), resp)
		} else {
			added = valueAdded(values, valuesOf(fields, name)) || setInPlace(passed.header, fields, name)
		}
		if added || len(values) > 0 && hash(values[0]) == t.lastAdded.Load() {
			return "the header " + name
		}
	}
	if sent.URL == nil {
		return ""
	}
	if user := sent.URL.User.String(); len(below) == 0 && user != "" && user != passed.user.String() {
		return "the URL's user and password"
	}
	query, _ := url.ParseQuery(passed.query)
	for name, values := range sent.URL.Query() {
		if origin.IsCredential(name) && valueAdded(values, query[name]) {
			return "a query parameter"
		}
	}
	return ""
}

// rememberAdded lets t know the middleware's credential when it comes from above as well,
// as it does on a Response.Request that the caller sends again.
func (t *Transport) rememberAdded(sent http.Header, fields []field) {
	for name, values := range sent {
		passed := slices.ContainsFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
		if !passed && len(values) > 0 && values[0] != "" && t.isCredential(name) {
			t.lastAdded.Store(hash(values[0]))
		}
	}
}

var hashSeed = maphash.MakeSeed()

func hash(value string) uint64 { return maphash.String(hashSeed, value) }

func valuesOf(fields []field, name string) (values []string) {
	for _, f := range fields {
		if strings.EqualFold(f.name, name) {
			values = append(values, f.values...)
		}
	}
	return values
}

func valueAdded(sent, passed []string) bool {
	return slices.ContainsFunc(sent, func(value string) bool {
		value = strings.TrimSpace(value)
		return value != "" && !slices.ContainsFunc(passed, func(other string) bool { return strings.TrimSpace(other) == value })
	})
}

// setInPlace finds a value that was set again. Middleware that edits in place has
// left the same one there if the caller uses a request twice.
func setInPlace(header http.Header, fields []field, name string) bool {
	now := header[name]
	return slices.ContainsFunc(fields, func(f field) bool {
		return f.name == name && len(f.values) > 0 && len(now) > 0 && &f.values[0] != &now[0]
	})
}

// cookieAdded overlooks what the retry layer does: to a request that has cookies it
// adds those that a retried response set, and they stand in the final response too.
func cookieAdded(sent, passed []string, resp *http.Response) bool {
	known := layer.SplitCookies(passed)
	return slices.ContainsFunc(layer.SplitCookies(sent), func(pair string) bool {
		retried := len(passed) > 0 && holds(resp.Cookies(), pair)
		return !retried && !slices.Contains(known, pair)
	})
}
