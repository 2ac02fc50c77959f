package testorigin

import (
	"bytes"
	"io"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Frames is the server's end of a scripted HTTP/2 connection.
type Frames struct {
	*http2.Framer
	conn *Conn
}

// HTTP2 reads the client's preface and sends settings.
func (c *Conn) HTTP2(settings ...http2.Setting) *Frames {
	_, _ = io.CopyN(io.Discard, c.In, int64(len(http2.ClientPreface)))
	f := &Frames{Framer: http2.NewFramer(c.Conn, c.In), conn: c}
	_ = f.WriteSettings(settings...)
	return f
}

// Request reads up to the end of a request, and returns its stream and body. The
// stream is 0 once the client is gone.
func (f *Frames) Request() (stream uint32, body string) {
	for {
		frame, err := f.ReadFrame()
		if err != nil {
			return 0, ""
		}
		ended := false
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				_ = f.WriteSettingsAck()
			}
		case *http2.HeadersFrame:
			f.conn.server.requests.Add(1)
			ended = frame.StreamEnded()
		case *http2.DataFrame:
			body, ended = body+string(frame.Data()), frame.StreamEnded()
		}
		if ended {
			return frame.Header().StreamID, body
		}
	}
}

// OK answers stream with 200 and body.
func (f *Frames) OK(stream uint32, body string) {
	var block bytes.Buffer
	_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: ":status", Value: "200"})
	_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true})
	_ = f.WriteData(stream, true, []byte(body))
}

// Echo answers each request with its own body until the client is gone.
func (f *Frames) Echo() {
	for stream, body := f.Request(); stream != 0; stream, body = f.Request() {
		f.OK(stream, body)
	}
}
