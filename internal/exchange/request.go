package exchange

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"

	"golang.org/x/net/http/httpguts"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/replay"
	"github.com/steady/steady/internal/wire"
)

// inlineLimit is the largest body in memory that goes out in one write with its
// head. A socket's buffer takes that much without waiting for the server.
const inlineLimit = 24 << 10

var errCannotRewind = errors.New("net/http: cannot rewind body after connection loss")

// Request is a valid request on its way through one or more connections. It owns
// the body until [Request.Finish].
type Request struct {
	*http.Request
	Trace     *httptrace.ClientTrace // may be nil
	OneShot   bool                   // its connection is not to be kept
	Proxied   bool                   // see wire.Envelope
	ProxyAuth string

	header   wire.Header
	body     io.ReadCloser // not yet read or lent; nil if there is none
	loan     *replay.Loan  // the body, once an attempt has it
	answered bool

	// The HTTP/1.1 form, made at the first attempt and kept for the next.
	envelope wire.Envelope
	buf      *buffer.Buffer
	encoded  []byte // the head, and then a small body
	headLen  int
}

// Init readies r for req, unless req is invalid. req.URL must not be nil. Call it
// again after any hook that may have changed req: only what it saw is written.
func (r *Request) Init(req *http.Request) error {
	r.Request, r.Trace = req, httptrace.ContextClientTrace(req.Context())
	if r.body = nil; replay.HasBody(req) {
		r.body = req.Body
	}
	return wire.Validate(req, &r.header)
}

// WantsUpgrade reports whether the request asks to switch protocols.
func WantsUpgrade(header http.Header) bool {
	protocols := header["Upgrade"]
	return len(protocols) > 0 && protocols[0] != "" && httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade")
}

// Rewind readies the body for another attempt.
func (r *Request) Rewind() (err error) {
	if r.loan == nil {
		return nil
	}
	if r.body = r.loan.Reclaim(); r.body == nil {
		if r.GetBody == nil {
			return errCannotRewind
		}
		if r.body, err = r.loan.Renew(r.Request); err != nil {
			r.body = nil
			return err
		}
	}
	r.loan = nil
	return nil
}

// Finish closes the body, unless an attempt is still sending it and will do so.
func (r *Request) Finish() {
	if r.loan != nil && r.answered {
		r.loan.Forfeit()
	} else if r.loan != nil {
		r.body = r.loan.Reclaim()
	}
	if r.body != nil {
		_ = r.body.Close()
	}
	r.buf.Free()
}

// Answered reports whether a response has taken over the duty to release the slot.
func (r *Request) Answered() bool { return r.answered }

// lend hands the body to an attempt. It returns nil if there is none.
func (r *Request) lend() *replay.Loan {
	if r.body != nil {
		// The attempt may outlive RoundTrip, so it does not get the caller's own reader.
		if memory := replay.InMemory(r.body); memory != nil {
			r.body = replay.Detach(memory)
		}
		r.loan, r.body = replay.Hold(r.body), nil
	}
	return r.loan
}

// encode makes the HTTP/1.1 form. Afterwards r.body is set only if the body must be streamed.
func (r *Request) encode(base *http.Transport) (err error) {
	if r.encoded != nil {
		return nil
	}
	r.envelope = wire.Envelope{
		Close:     r.Close || base.DisableKeepAlives && !WantsUpgrade(r.Header),
		Gzip:      !base.DisableCompression && r.Method != http.MethodHead && !r.has("Accept-Encoding") && !r.has("Range"),
		Proxied:   r.Proxied,
		ProxyAuth: r.ProxyAuth,
	}
	r.chooseFraming()
	var small replay.Memory
	if r.body != nil && r.envelope.Length > 0 {
		if small = replay.InMemory(r.body); small != nil && int64(small.Len()) != r.envelope.Length {
			return wire.LengthError(r.envelope.Length, int64(small.Len()))
		}
	}
	inline := 0
	if small != nil && small.Len() <= inlineLimit && !r.expectsContinue() {
		inline = small.Len()
	}
	const headRoom = 2 << 10
	r.buf = buffer.Get(headRoom + inline)
	head, err := wire.AppendHead(r.buf.B[:0], r.Request, &r.header, r.envelope)
	if err != nil {
		return err
	}
	r.encoded, r.headLen = head, len(head)
	if inline > 0 {
		r.encoded = append(r.encoded, make([]byte, inline)...)
		_, err = io.ReadFull(small, r.encoded[r.headLen:])
		r.body = nil
	}
	return err
}

// decode undoes encode for a request that goes on to an HTTP/2 connection.
func (r *Request) decode() {
	if small := r.encoded[r.headLen:]; len(small) > 0 {
		r.body = io.NopCloser(bytes.NewReader(bytes.Clone(small)))
	}
	r.buf.Free()
	r.buf, r.encoded, r.headLen = nil, nil, 0
}

func (r *Request) chooseFraming() {
	env := &r.envelope
	switch {
	case r.Body != nil && len(r.TransferEncoding) > 0 && r.TransferEncoding[0] == "chunked":
		if r.body == nil {
			r.body = http.NoBody
		}
		env.Length, env.Chunked = -1, true
	case r.body == nil:
	case r.ContentLength > 0:
		env.Length = r.ContentLength
	case r.Method == http.MethodConnect:
		env.Length = -1 // The body is the tunnel, and has no framing.
	default:
		if usuallyLacksBody(r.Method) {
			r.body = unlessEmpty(r.Request, r.body)
		}
		if r.body != nil {
			env.Length, env.Chunked = -1, true
		}
	}
}

func (r *Request) has(name string) bool {
	values := r.header.Values(name)
	return len(values) > 0 && values[0] != ""
}

func (r *Request) expectsContinue() bool {
	return httpguts.HeaderValuesContainsToken(r.header.Values("Expect"), "100-continue")
}

// traceHead reports the head as written.
func (r *Request) traceHead() {
	if r.Trace.WroteHeaderField != nil {
		for name, values := range wire.WrittenFields(string(r.encoded[:r.headLen])) {
			r.Trace.WroteHeaderField(name, values)
		}
	}
	if r.Trace.WroteHeaders != nil {
		r.Trace.WroteHeaders()
	}
}

func traceWrote(trace *httptrace.ClientTrace, err error) {
	if trace != nil && trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}
