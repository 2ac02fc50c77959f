package soak

import (
	"bytes"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// The faults that take a server with its own framing.
const (
	refusedStream fault = "REFUSED_STREAM"
	resetAnswer   fault = "reset in place of the answer"
	goAway        fault = "GOAWAY below a stream"
	twoGoAways    fault = "GOAWAY in two stages"
	newLimit      fault = "new stream limit"
	zeroLimit     fault = "stream limit of 0"
	newWindow     fault = "new initial window"
)

var frameFaults = []fault{refusedStream, resetAnswer, goAway, twoGoAways, newLimit, zeroLimit, newWindow}

const (
	defaultWindow = 65_535
	maxFrame      = 16 << 10
	noGoAway      = math.MaxInt32
)

// http2Conn is the server's end of one connection. It keeps to RFC 9113, and is as awkward as that allows.
type http2Conn struct {
	backend *backend
	conn    net.Conn

	mu            sync.Mutex
	changed       sync.Cond // a window has grown, or a stream has gone
	framer        *http2.Framer
	encoder       *hpack.Encoder
	block         bytes.Buffer
	streams       map[uint32]*http2Stream
	limit         uint32
	newest, last  uint32 // the newest stream that came, and the last that will be served
	window        int    // the client's, for the connection
	initialWindow int    // the client's, for a stream
}

type http2Stream struct {
	head   *http2.MetaHeadersFrame
	upload bytes.Buffer
	credit int // beyond the initial window
	fault  fault
}

func serveHTTP2(l net.Listener, b *backend) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		c := &http2Conn{
			backend: b, conn: conn, framer: http2.NewFramer(conn, conn), streams: map[uint32]*http2Stream{},
			last: noGoAway, window: defaultWindow, initialWindow: defaultWindow,
		}
		c.changed.L, c.encoder, c.framer.ReadMetaHeaders = &c.mu, hpack.NewEncoder(&c.block), hpack.NewDecoder(4096, nil)
		go c.serve()
	}
}

func (c *http2Conn) serve() {
	defer c.conn.Close()
	defer c.locked(func() { clear(c.streams) })
	if _, err := io.CopyN(io.Discard, c.conn, int64(len(http2.ClientPreface))); err != nil {
		return
	}
	c.setLimit(8)
	for {
		frame, err := c.framer.ReadFrame()
		if err != nil {
			return
		}
		c.locked(func() { c.handle(frame) })
	}
}

func (c *http2Conn) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
	if c.last != noGoAway && len(c.streams) == 0 {
		_ = c.conn.SetReadDeadline(time.Now().Add(time.Second)) // A close at once could reset what is on its way.
	}
}

func (c *http2Conn) soon(change func()) {
	time.AfterFunc(50*time.Millisecond, func() { c.locked(change) })
}

func (c *http2Conn) setLimit(limit uint32) {
	c.limit = limit
	_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: limit})
}

func (c *http2Conn) goAwayAfter(id uint32) {
	c.last = min(c.last, id)
	_ = c.framer.WriteGoAway(c.last, http2.ErrCodeNo, nil)
}

func (c *http2Conn) handle(frame http2.Frame) {
	id := frame.Header().StreamID
	stream := c.streams[id]
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
			c.initialWindow = int(size)
		}
		if !f.IsAck() {
			_ = c.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		_ = c.framer.WritePing(true, f.Data)
	case *http2.WindowUpdateFrame:
		if id == 0 {
			c.window += int(f.Increment)
		} else if stream != nil {
			stream.credit += int(f.Increment)
		}
	case *http2.RSTStreamFrame:
		delete(c.streams, id)
	case *http2.MetaHeadersFrame:
		if stream = c.open(f); stream != nil && f.StreamEnded() {
			go c.answer(id, stream)
		}
	case *http2.DataFrame:
		_ = c.framer.WriteWindowUpdate(0, f.Length) // The framer refuses to write an update of 0.
		if stream == nil {
			return
		}
		stream.upload.Write(f.Data())
		if f.StreamEnded() {
			go c.answer(id, stream)
		} else {
			_ = c.framer.WriteWindowUpdate(id, f.Length)
		}
	}
}

// open causes trouble now and then, and returns the new stream if it will be served.
func (c *http2Conn) open(head *http2.MetaHeadersFrame) *http2Stream {
	id, stream := head.StreamID, &http2Stream{head: head, fault: c.backend.draw(frameFaults, 60)}
	switch stream.fault {
	case goAway:
		c.goAwayAfter(c.newest)
	case twoGoAways:
		c.goAwayAfter(noGoAway)
		c.soon(func() { c.goAwayAfter(c.newest) })
	case newLimit:
		c.setLimit([]uint32{1, 2, 8, 100}[c.backend.roll(4)])
	case zeroLimit:
		c.setLimit(0)
		c.soon(func() { c.setLimit(8) })
	case newWindow:
		_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: []uint32{4000, defaultWindow, 1 << 20}[c.backend.roll(3)]})
	}
	c.newest = id
	switch {
	case id > c.last:
		return nil
	case stream.fault == refusedStream, len(c.streams) >= int(c.limit):
		_ = c.framer.WriteRSTStream(id, http2.ErrCodeRefusedStream)
		return nil
	}
	c.streams[id] = stream
	return stream
}

func (c *http2Conn) answer(id uint32, stream *http2Stream) {
	req := httptest.NewRequest(stream.head.PseudoValue("method"), stream.head.PseudoValue("path"), &stream.upload)
	for _, field := range stream.head.RegularFields() {
		req.Header.Add(field.Name, field.Value)
	}
	resp, aborted := record(c.backend, req)
	code := []http2.ErrCode{http2.ErrCodeNo, http2.ErrCodeInternal, http2.ErrCodeCancel, http2.ErrCodeEnhanceYourCalm}[c.backend.roll(4)]
	c.locked(func() {
		defer delete(c.streams, id)
		if stream.fault != resetAnswer && c.streams[id] != nil {
			c.writeHead(id, resp)
			c.writeBody(id, resp.Body.Bytes())
		}
		switch {
		case c.streams[id] == nil:
		case stream.fault == resetAnswer || aborted:
			_ = c.framer.WriteRSTStream(id, code)
		default:
			_ = c.framer.WriteData(id, true, nil)
		}
	})
}

func record(handler http.Handler, req *http.Request) (resp *httptest.ResponseRecorder, aborted bool) {
	resp = httptest.NewRecorder()
	defer func() { aborted = recover() != nil }()
	handler.ServeHTTP(resp, req)
	return resp, false
}

func (c *http2Conn) writeHead(id uint32, resp *httptest.ResponseRecorder) {
	c.block.Reset()
	_ = c.encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(resp.Code)})
	resp.Header().Del("Connection")
	for name, values := range resp.Header() {
		_ = c.encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: values[0]})
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: c.block.Bytes(), EndHeaders: true})
}

// writeBody sends body as the client's windows allow, for as long as the stream lives.
func (c *http2Conn) writeBody(id uint32, body []byte) {
	for stream := c.streams[id]; stream != nil && len(body) > 0; stream = c.streams[id] {
		size := min(len(body), maxFrame, c.window, c.initialWindow+stream.credit)
		if size <= 0 {
			c.changed.Wait()
			continue
		}
		_ = c.framer.WriteData(id, false, body[:size])
		body, c.window, stream.credit = body[size:], c.window-size, stream.credit-size
	}
}
