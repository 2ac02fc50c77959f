package testorigin

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// A Responder lets one script serve either protocol, a request at a time.
type Responder struct {
	Frames *Frames // nil over HTTP/1.1
	Stream uint32  // of the current request, over HTTP/2

	conn        *Conn
	request     *http.Request
	uploadEnded bool
}

// Responder begins to speak p on c.
func (c *Conn) Responder(p Protocol, settings ...http2.Setting) *Responder {
	r := &Responder{conn: c}
	if p == HTTP2 {
		r.Frames = c.HTTP2(settings...)
	}
	return r
}

// Next reads the head of the next request. It reports false once the client is gone.
func (r *Responder) Next() bool {
	if r.Frames == nil {
		r.request = r.conn.Head()
		return r.request != nil
	}
	for frame := r.readFrame(); frame != nil; frame = r.readFrame() {
		if head, ok := frame.(*http2.HeadersFrame); ok {
			r.conn.server.requests.Add(1)
			r.Stream, r.uploadEnded = head.StreamID, head.StreamEnded()
			return true
		}
	}
	return false
}

// Upload copies the request's body to w, and reports whether it came to its proper end.
func (r *Responder) Upload(w io.Writer) (size int64, complete bool) {
	if r.Frames == nil {
		size, err := io.Copy(w, r.request.Body)
		return size, err == nil
	}
	for !r.uploadEnded {
		switch frame := r.readFrame().(type) {
		case nil, *http2.RSTStreamFrame:
			return size, false
		case *http2.DataFrame:
			n, _ := w.Write(frame.Data())
			size, r.uploadEnded = size+int64(n), frame.StreamEnded()
			if frame.Length > 0 && !r.uploadEnded {
				_ = r.Frames.WriteWindowUpdate(0, frame.Length)
				_ = r.Frames.WriteWindowUpdate(r.Stream, frame.Length)
			}
		}
	}
	return size, true
}

// Answer sends a complete response.
func (r *Responder) Answer(status int, body string) {
	if r.Frames == nil {
		r.conn.Send(fmt.Sprintf("HTTP/1.1 %d Answer\r\nContent-Length: %d\r\n\r\n%s", status, len(body), body))
		return
	}
	r.writeHead(status, body == "")
	if body != "" {
		r.End(body)
	}
}

// Begin sends a head without a length, and leaves the body open.
func (r *Responder) Begin(status int) {
	if r.Frames == nil {
		r.conn.Send(fmt.Sprintf("HTTP/1.1 %d Answer\r\nTransfer-Encoding: chunked\r\n\r\n", status))
	} else {
		r.writeHead(status, false)
	}
}

// End sends text, which must not be empty, as the rest of an open body.
func (r *Responder) End(text string) {
	if r.Frames == nil {
		r.conn.Send(fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(text), text))
	} else {
		_ = r.Frames.WriteData(r.Stream, true, []byte(text))
	}
}

// AnswerAll gives every further request the same response, until the client is gone.
func (r *Responder) AnswerAll(status int, body string) {
	for r.Next() {
		if _, complete := r.Upload(io.Discard); complete {
			r.Answer(status, body)
		}
	}
}

func (r *Responder) writeHead(status int, endsStream bool) {
	var block bytes.Buffer
	_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(status)})
	_ = r.Frames.WriteHeaders(http2.HeadersFrameParam{StreamID: r.Stream, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: endsStream})
}

// readFrame acknowledges settings and pings. It returns nil once the client is gone.
func (r *Responder) readFrame() http2.Frame {
	frame, err := r.Frames.ReadFrame()
	if err != nil {
		return nil
	}
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			_ = r.Frames.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !frame.IsAck() {
			_ = r.Frames.WritePing(true, frame.Data)
		}
	}
	return frame
}

// Hangup closes the connection.
func (r *Responder) Hangup() { _ = r.conn.Close() }
