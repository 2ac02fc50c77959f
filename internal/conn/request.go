package conn

import (
	"net/http"
	"net/http/httptrace"

	"golang.org/x/net/http/httpguts"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/wire"
)

// ErrHeadTimeout ends a request at the base's ResponseHeaderTimeout. The text is net/http's.
const ErrHeadTimeout = fault.Timeout("net/http: timeout awaiting response headers")

// Request is a valid request on its way through one or more connections. It ends
// with its context: the Cancel channel is not for an engine to look at.
type Request struct {
	*http.Request
	Fields wire.Header            // the header, as it was validated
	Replay body.Replay            // the body; an engine does not use Request.Body
	Trace  *httptrace.ClientTrace // may be nil

	OneShot   bool   // its connection is not to be kept
	Gzip      bool   // ask for gzip, and decode it
	Proxied   bool   // a proxy reads the request
	ProxyAuth string // its Proxy-Authorization value, if any

	AllowMissingCloseNotify bool
}

// Init readies r for req, unless req is invalid. req.URL must not be nil. r takes
// over the body either way: end with r.Replay.Finish.
func (r *Request) Init(req *http.Request, base *http.Transport) error {
	r.Request, r.Replay, r.Trace = req, body.NewReplay(req), httptrace.ContextClientTrace(req.Context())
	if err := wire.Validate(req, &r.Fields); err != nil {
		return err
	}
	r.Gzip = !base.DisableCompression && req.Method != http.MethodHead && !r.has("Accept-Encoding") && !r.has("Range")
	if length, ok := r.Replay.InMemory(); ok && req.ContentLength > 0 && int64(length) != req.ContentLength && !r.ForcesChunks() {
		return wire.LengthError(req.ContentLength, int64(length))
	}
	return nil
}

// Reset lets go of the request, so that r can serve another.
func (r *Request) Reset() {
	r.Fields.Reset()
	*r = Request{Fields: r.Fields}
}

func (r *Request) has(name string) bool {
	values := r.Fields.Values(name)
	return len(values) > 0 && values[0] != ""
}

// ForcesChunks reports whether the caller has asked for a body without a length.
func (r *Request) ForcesChunks() bool {
	return r.Body != nil && len(r.TransferEncoding) > 0 && r.TransferEncoding[0] == "chunked"
}

// ExpectsContinue reports whether the body waits for 100 Continue.
func (r *Request) ExpectsContinue() bool {
	return httpguts.HeaderValuesContainsToken(r.Fields.Values("Expect"), "100-continue")
}

// WantsUpgrade reports whether a header asks for, or agrees to, a switch of protocols.
func WantsUpgrade(header http.Header) bool {
	protocols := header["Upgrade"]
	return len(protocols) > 0 && protocols[0] != "" && httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade")
}

// TraceWrote calls the WroteRequest hook. trace may be nil.
func TraceWrote(trace *httptrace.ClientTrace, err error) {
	if trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}
