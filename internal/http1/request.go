package http1

import (
	"net/http"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/wire"
)

// inlineLimit is the largest body in memory that goes out in one write with its
// head. A socket's buffer takes that much without waiting for the server.
const inlineLimit = 24 << 10

// message is a request in its HTTP/1.1 form.
type message struct {
	envelope wire.Envelope
	buf      *buffer.Buffer
	encoded  []byte // the head, and then a small body
	streamed bool   // the body follows in an upload
}

func encode(r *conn.Request, base *http.Transport) (m message, err error) {
	m.envelope = wire.Envelope{
		Close:     r.Close || base.DisableKeepAlives && !conn.WantsUpgrade(r.Header),
		Gzip:      r.Gzip,
		Proxied:   r.Proxied,
		ProxyAuth: r.ProxyAuth,
	}
	m.envelope.Length, m.envelope.Chunked = framing(r)
	size, inMemory := r.Replay.InMemory()
	inline := inMemory && m.envelope.Length == int64(size) && size <= inlineLimit && !r.ExpectsContinue()
	m.streamed = !inline && m.envelope.Length != 0

	const headRoom = 2 << 10
	m.buf = buffer.Get(headRoom + min(size, inlineLimit))
	m.encoded, err = wire.AppendHead(m.buf.B[:0], r.Request, &r.Fields, m.envelope)
	if inline {
		m.encoded = r.Replay.AppendTo(m.encoded)
	}
	return m, err
}

// framing returns the length of r's body, which is -1 if unknown.
func framing(r *conn.Request) (length int64, chunked bool) {
	switch {
	case r.ForcesChunks():
		return -1, true
	case r.Replay.Empty():
		return 0, false
	case r.ContentLength > 0:
		return r.ContentLength, false
	}
	switch r.Method {
	case http.MethodConnect:
		return -1, false // The body is the tunnel, and has no framing.
	case "", http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodOptions, "PROPFIND", "SEARCH":
		r.Replay.DropIfEmpty(r.Context()) // With these, servers reject even an empty chunked body.
		if r.Replay.Empty() {
			return 0, false
		}
	}
	return -1, true
}

// send writes the request, or its head and starts the upload. A write that fails
// part-way is no error yet, since an answer may be waiting.
func (x *exchange) send(r *conn.Request, m *message, use conn.Use) error {
	defer m.buf.Free()
	c := x.conn
	if x.trace != nil { // The hooks hear only of a sound connection, and may take their time.
		if use.Kept() && !c.sock.Quiet() {
			return errClosedIdle
		}
		use.Announce(x.trace, c.sock.Public())
		traceHead(r, m.envelope)
	}
	c.out = output{data: m.encoded, last: !m.streamed}
	switch {
	case use.Kept() && x.trace == nil && !m.streamed:
		if !c.sock.WriteIfQuiet(c.write) {
			return errClosedIdle
		}
	case !use.Kept() || c.sock.Quiet():
		_ = c.write()
	default:
		return errClosedIdle
	}
	err := c.out.err
	x.wrote, c.out = c.out.written > 0, output{}
	if m.streamed && err == nil {
		x.upload = startUpload(c, r, m.envelope)
		return nil
	}
	conn.TraceWrote(x.trace, err)
	if err != nil && !x.wrote {
		return err
	}
	if err != nil {
		x.finished.Reason = conn.Abandoned
	}
	return nil
}

// output is a request's first write, and its outcome.
type output struct {
	data    []byte
	last    bool // no upload follows
	written int
	err     error
}

func (c *Conn) writeOutput() error {
	c.out.written, c.out.err = c.sock.Write(c.out.data)
	if c.out.last || c.out.err != nil {
		c.requestWritten(c.out.err)
	}
	return c.out.err
}

func traceHead(r *conn.Request, envelope wire.Envelope) {
	if r.Trace.WroteHeaderField != nil {
		wire.VisitHead(r.Request, &r.Fields, envelope, r.Trace.WroteHeaderField)
	}
	if r.Trace.WroteHeaders != nil {
		r.Trace.WroteHeaders()
	}
}
