package exchange

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"

	"github.com/steady/steady/internal/abort"
	whole "github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

const (
	// wholeLimit is the largest body that is looked for in what has arrived.
	wholeLimit = 64 << 10
	// copyLimit is the largest body that is copied out, instead of taking its buffer along.
	copyLimit = 2 << 10
)

// conclusion holds what is needed to end an exchange once its head is in.
type conclusion struct {
	conn   *HTTP1
	upload *upload
	trace  *httptrace.ClientTrace
	ending Ending // if the body ends well
}

// conclude releases the slot. Unless reason is Finished, the connection ends for it.
func (e conclusion) conclude(reason Reason) {
	ending := e.ending
	if reason != Finished {
		ending.Reason = reason
	}
	if ending.Reason == Finished && e.upload != nil && !e.upload.finished() {
		ending.Reason = Abandoned
	}
	if ending.Reason == Finished {
		e.conn.sock.Rest()
		if err := e.conn.slot.Release(ending); e.trace != nil && e.trace.PutIdleConn != nil {
			e.trace.PutIdleConn(err)
		}
		return
	}
	e.conn.Close()
	_ = e.conn.slot.Release(ending)
	if e.upload != nil && ending.Reason != Upgraded {
		e.upload.abandon()
	}
}

// deliver gives resp its body. stop ends the watch that covered the head.
func (c *HTTP1) deliver(r *Request, x *call, resp *response, shape wire.Shape, stop func() bool) error {
	end := conclusion{conn: c, upload: x.upload, trace: r.Trace}
	// What follows a CONNECT or a 101 is not HTTP.
	if !shape.Reusable || r.OneShot || r.Method == http.MethodConnect || resp.StatusCode == http.StatusSwitchingProtocols {
		end.ending.Reason = OneShot
	} else if shape.Fields.Values("Keep-Alive") != nil {
		end.ending.ServerLimit = keepalive.ServerLimit(resp.Header)
	}
	switching := resp.StatusCode == http.StatusSwitchingProtocols && WantsUpgrade(resp.Header)
	// A caller may go on feeding its upload until it has read the answer.
	duplex := x.upload != nil && x.upload.open() && resp.StatusCode < http.StatusMultipleChoices && shape.Framing != keepalive.NoBody
	arrived := !switching && !duplex && c.takeWhole(&x.in, resp, shape)
	if arrived && x.upload != nil && end.ending.Reason == Finished {
		x.upload.finished()
	}
	interrupted, ourFault := !stop(), c.cause.Load()
	// A server that sees our TLS alert may cut its answer short, and still end it properly.
	switch {
	case interrupted:
		return abort.Cause(r.Request)
	case ourFault != nil && (!arrived || resp.StatusCode < http.StatusMultipleChoices):
		return *ourFault // A success is no answer to a request whose body failed.
	}
	r.answered = true
	switch {
	case switching:
		c.upgraded.Store(true)
		resp.Body = newUpgradedBody(c.sock, &x.in)
		end.conclude(Upgraded)
		return nil
	case !arrived:
		resp.Body = guard(&resp.Response, newStream(end, r.Request, x.in, shape))
	case x.in.Len() > 0 || x.in.err != nil:
		end.conclude(unlessOneShot(end, Stale))
	default:
		end.conclude(Finished)
	}
	if arrived {
		x.in.free()
	}
	if r.envelope.Gzip && shape.Framing != keepalive.NoBody {
		if coding := shape.Fields.Values("Content-Encoding"); coding != nil && strings.EqualFold(coding[0], "gzip") {
			gunzip(&resp.Response)
		}
	}
	return nil
}

// unlessOneShot keeps an announced close from being counted as a surprise.
func unlessOneShot(end conclusion, reason Reason) Reason {
	if end.ending.Reason == OneShot {
		return OneShot
	}
	return reason
}

// takeWhole sets resp.Body if all of it can be had without waiting. It consumes
// input only then.
func (c *HTTP1) takeWhole(in *input, resp *response, shape wire.Shape) bool {
	switch shape.Framing {
	case keepalive.Sized:
		if shape.Length > wholeLimit {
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
		fillWhole(&resp.whole, &in.buf, in.buf.B[in.start-size:in.start], nil)
	case keepalive.UntilClose:
		for in.err != io.EOF {
			if in.Len() > wholeLimit || !in.poll() && in.err != io.EOF {
				return false
			}
		}
		fillWhole(&resp.whole, &in.buf, in.unread(), nil)
	case keepalive.Chunked:
		if !c.takeChunks(in, resp, shape) {
			return false
		}
	default:
		resp.Body = http.NoBody
		return true
	}
	resp.Body = &resp.whole
	return true
}

// takeChunks decodes on trial, as soon as the input ends the way that a last chunk does.
func (c *HTTP1) takeChunks(in *input, resp *response, shape wire.Shape) bool {
	for !bytes.HasSuffix(in.unread(), []byte("\r\n\r\n")) {
		if in.Len() > wholeLimit || !in.poll() {
			return false
		}
	}
	raw := bytes.NewReader(in.unread())
	chunks := wire.NewBodyReader(raw, shape, c.base.ReadBufferSize)
	out := buffer.Get(raw.Len())
	defer func() { out.Free() }()
	var size, n int
	var err error
	for err == nil {
		n, err = chunks.Read(out.B[size:])
		size += n
	}
	if surplus := chunks.Free(); err != io.EOF || surplus || raw.Len() > 0 {
		return false
	}
	in.start = in.end
	var atEOF func()
	if trailer := chunks.Trailer; trailer != nil {
		atEOF = func() { publishTrailer(&resp.Response, trailer) }
	}
	fillWhole(&resp.whole, &out, out.B[:size], atEOF)
	return true
}

// fillWhole gives body the data that lies in *buf, and clears *buf if the body took it over.
func fillWhole(body *whole.Buffered, buf **buffer.Buffer, data []byte, atEOF func()) {
	if len(data) <= copyLimit {
		own := make([]byte, len(data))
		copy(own, data)
		body.Fill(own, nil, atEOF)
		return
	}
	body.Fill(data, *buf, atEOF)
	*buf = nil
}

func publishTrailer(resp *http.Response, trailer http.Header) {
	if resp.Trailer == nil {
		resp.Trailer = trailer
	} else {
		maps.Copy(resp.Trailer, trailer)
	}
}
