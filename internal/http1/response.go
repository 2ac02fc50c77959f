package http1

import (
	"bytes"
	"io"
	"net/http"
	"net/textproto"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

const (
	// bufferedLimit is the largest body that is looked for in what has arrived.
	bufferedLimit = 64 << 10
	// copyLimit is the largest body that is copied out, instead of taking its buffer along.
	copyLimit = 2 << 10
)

// readHead reads up to the end of the final head, past any 1xx (RFC 9110, section 15.2).
func (x *exchange) readHead(resp *http.Response) (wire.Shape, error) {
	base, trace := x.conn.base, x.trace
	x.in.buf = buffer.Get(max(readSize, base.ReadBufferSize))
	if err := x.in.fill(); err != nil {
		return wire.Shape{}, err
	}
	x.heard = true
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	limit := wire.HeadLimit(base.MaxResponseHeaderBytes)
	for used := int64(0); ; {
		head, err := x.nextHead(used, limit)
		if err != nil {
			return wire.Shape{}, err
		}
		shape, err := wire.ParseHead(resp, head)
		if err != nil || resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols {
			return shape, err
		}
		if resp.StatusCode == http.StatusContinue && x.upload != nil {
			x.upload.invited()
		}
		if trace == nil || trace.Got1xxResponse == nil {
			used += int64(len(head))
		} else if err := trace.Got1xxResponse(resp.StatusCode, textproto.MIMEHeader(resp.Header)); err != nil {
			return shape, err
		}
		*resp = http.Response{Request: resp.Request, TLS: resp.TLS}
	}
}

// nextHead reads one head, of which used bytes of the limit are gone already.
func (x *exchange) nextHead(used, limit int64) (string, error) {
	var scanner wire.HeadScanner
	for {
		seen := x.in.unread()
		seen = seen[:min(int64(len(seen)), limit-used)]
		length, err := scanner.Scan(seen)
		switch {
		case err != nil:
			return "", err
		case length > 0:
			x.in.start += length
			return string(seen[:length]), nil
		case used+int64(len(seen)) == limit:
			return "", wire.HeadLimitError(limit)
		}
		if err := x.in.fill(); err == io.EOF {
			return "", scanner.Truncated(x.in.unread())
		} else if err != nil {
			return "", err
		}
	}
}

// bufferBody sets resp.Body if all of it can be had without waiting. It consumes input only then.
func (x *exchange) bufferBody(resp *response, shape wire.Shape) bool {
	in := &x.in
	switch shape.Framing {
	case keepalive.Sized:
		if shape.Length > bufferedLimit {
			return false
		}
		size := int(shape.Length)
		in.reserve(size)
		for in.Len() < size {
			if !in.poll() {
				return false
			}
		}
		in.start += size
		resp.setBody(&in.buf, in.buf.B[in.start-size:in.start], nil)
	case keepalive.UntilClose:
		for in.Len() <= bufferedLimit && in.poll() { //nolint:revive // poll does the work.
		}
		if in.err != io.EOF || x.missedCloseNotify() {
			return false
		}
		resp.setBody(&in.buf, in.unread(), nil)
	case keepalive.Chunked:
		return x.bufferChunks(resp, shape)
	default:
		resp.Body = http.NoBody
	}
	return true
}

// missedCloseNotify reports whether a body that ended with the connection may have been cut (RFC 9112, section 9.8).
func (x *exchange) missedCloseNotify() bool {
	return x.needsCloseNotify && x.conn.sock.MissedCloseNotify()
}

// bufferChunks decodes on trial, as soon as the input ends the way that a last chunk does.
func (x *exchange) bufferChunks(resp *response, shape wire.Shape) bool {
	in := &x.in
	for !bytes.HasSuffix(in.unread(), []byte("\r\n\r\n")) {
		if in.Len() > bufferedLimit || !in.poll() {
			return false
		}
	}
	raw := bytes.NewReader(in.unread())
	chunks := wire.NewBodyReader(raw, shape, x.conn.base.ReadBufferSize)
	out := buffer.Get(raw.Len())
	defer func() { out.Free() }()
	var size, n int
	var err error
	for err == nil {
		n, err = chunks.Read(out.B[size:])
		size += n
	}
	surplus := chunks.Free()
	if err != io.EOF || surplus || raw.Len() > 0 {
		return false
	}
	in.start = in.end
	var atEOF func()
	if trailer := chunks.Trailer; trailer != nil {
		atEOF = func() { body.PublishTrailer(&resp.Response, trailer) }
	}
	resp.setBody(&out, out.B[:size], atEOF)
	return true
}

// setBody gives r the data that lies in *buf, and clears *buf if the body took it over.
func (r *response) setBody(buf **buffer.Buffer, data []byte, atEOF func()) {
	r.Body = &r.buffered
	if len(data) > copyLimit {
		r.buffered.Fill(data, *buf, atEOF)
		*buf = nil
		return
	}
	own := make([]byte, len(data))
	copy(own, data)
	r.buffered.Fill(own, nil, atEOF)
}
