package http2

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"strings"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/layer"
)

const (
	readBufferSize = 32 << 10
	longestDebug   = 256 // of a GOAWAY's text

	// A flood is this many replies in the queue, or this many frames in a row that say nothing, within floodPeriod.
	floodFrames = 10_000
	floodPeriod = 10 * time.Second
)

var (
	errDataBeforeHead = errors.New("received DATA before a HEADERS frame")
	errAfterEnd       = errors.New("received a frame after END_STREAM")
	errWindowExceeded = errors.New("the server sent more than the window allows")
	errWindowOverflow = errors.New("the server made a window larger than 2^31-1")
)

// reader is the state of a connection's reading goroutine. Its on methods run under c.mu.
type reader struct {
	c       *connection
	framer  *http2.Framer
	decoder decoder
	woken   []*stream // have news for their callers

	blockEndsStream bool
	emptyFrames     int
	emptySince      time.Duration
	emptyFromID     uint32 // c.nextID at that time
}

func newReader(c *connection) *reader {
	r := &reader{c: c}
	r.framer = http2.NewFramer(nil, bufio.NewReaderSize(r, readBufferSize))
	r.framer.SetReuseFrames()
	r.framer.SetMaxReadFrameSize(uint32(c.engine.frameSize))
	r.decoder.init(c.engine.decoderTable, c.engine.headLimit)
	return r
}

// Read fills the buffer. Callers are woken only now, so that each finds all that has arrived for it.
func (r *reader) Read(p []byte) (int, error) {
	r.wakeCallers()
	n, err := r.c.sock.Read(p)
	if n > 0 {
		r.c.reads.Add(1)
		r.c.lastRead.Store(int64(r.c.now()))
	}
	return n, err
}

func (r *reader) wakeCallers() {
	for _, s := range r.woken {
		layer.Signal(s.wake)
	}
	clear(r.woken)
	r.woken = r.woken[:0]
}

func (r *reader) wakeLater(s *stream) {
	if n := len(r.woken); n == 0 || r.woken[n-1] != s {
		r.woken = append(r.woken, s)
	}
}

func (r *reader) loop() {
	var err error
	for err == nil {
		err = r.next()
	}
	r.wakeCallers()
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		r.c.engine.count("read_frame_conn_error_" + codeName(http2.ErrCode(code)))
	} else if err == io.EOF {
		r.c.engine.count("read_frame_eof")
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		r.c.engine.count("read_frame_unexpected_eof")
	}
	r.c.shutDown(err)
}

// codeName spells code as net/http does for CountError.
func codeName(code http2.ErrCode) string {
	if name := code.String(); !strings.Contains(name, " ") {
		return name
	}
	return "ERR_UNKNOWN"
}

// next reads and handles one frame. An error ends the connection.
func (r *reader) next() error {
	c := r.c
	header, err := r.framer.ReadFrameHeader()
	if err != nil {
		return r.explain(err)
	}
	frame, err := r.framer.ReadFrameForHeader(header)
	if err != nil {
		// The one fault that the Framer finds, and that concerns a single stream, is an increment of 0.
		if _, ok := errors.AsType[http2.StreamError](err); !ok || header.Type != http2.FrameWindowUpdate {
			return r.explain(err)
		}
		frame = &http2.WindowUpdateFrame{FrameHeader: header}
	}
	block, err := r.prepare(frame)
	if err != nil {
		return err
	}

	c.mu.Lock()
	err = r.handle(frame, block)
	replies := c.out.replies
	c.unlock()
	switch {
	case replies > floodFrames:
		return violation(http2.ErrCodeEnhanceYourCalm, "the server floods us with frames that need a reply, and does not read")
	case replies > floodFrames/2:
		runtime.Gosched() // A writer that only lacks a processor must not pass for a blocked one.
	}
	return err
}

// explain gives the Framer's complaints a code and their reason.
func (r *reader) explain(err error) error {
	if errors.Is(err, http2.ErrFrameTooLarge) {
		return fmt.Errorf("%w: %w", http2.ConnectionError(http2.ErrCodeFrameSize), err)
	}
	if _, ok := errors.AsType[http2.StreamError](err); ok {
		return violation(http2.ErrCodeProtocol, "HEADERS with more padding than payload")
	}
	if code, ok := errors.AsType[http2.ConnectionError](err); ok && r.framer.ErrorDetail() != nil {
		return violation(http2.ErrCode(code), r.framer.ErrorDetail().Error())
	}
	return err
}

// prepare does the work on a frame that needs no lock. It returns the field block that the frame completes, if any.
func (r *reader) prepare(frame http2.Frame) (*block, error) {
	switch f := frame.(type) {
	case *http2.HeadersFrame:
		r.blockEndsStream = f.StreamEnded()
		return r.decoder.add(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		return r.decoder.add(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.RSTStreamFrame:
		r.c.engine.count("recv_rststream_" + codeName(f.ErrCode))
	case *http2.GoAwayFrame:
		if f.ErrCode != http2.ErrCodeNo {
			r.c.engine.count("recv_goaway_" + codeName(f.ErrCode))
		}
	}
	return nil, nil
}

func (r *reader) handle(frame http2.Frame, block *block) error {
	c := r.c
	if c.err != nil {
		return c.err
	}
	if f, ok := frame.(*http2.SettingsFrame); !c.settled && (!ok || f.IsAck()) {
		return violation(http2.ErrCodeProtocol, "the server's first frame is not SETTINGS")
	}
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		return r.onSettings(f)
	case *http2.PingFrame:
		return r.onPing(f)
	case *http2.GoAwayFrame:
		r.onGoAway(f)
		return r.onEmpty()
	case *http2.PushPromiseFrame:
		return violation(http2.ErrCodeProtocol, "PUSH_PROMISE, although push is disabled")
	case *http2.DataFrame, *http2.HeadersFrame, *http2.ContinuationFrame, *http2.RSTStreamFrame, *http2.WindowUpdateFrame:
		return r.onStreamFrame(frame, block)
	}
	return r.onEmpty()
}

func (r *reader) onStreamFrame(frame http2.Frame, block *block) error {
	c, header := r.c, frame.Header()
	s := c.streams[header.StreamID] // nil for one that is closed
	if id := header.StreamID; id >= c.nextID || id%2 == 0 && id != 0 {
		return violation(http2.ErrCodeProtocol, fmt.Sprintf("%v on stream %d, which was never opened", header.Type, id))
	}
	switch f := frame.(type) {
	case *http2.DataFrame:
		return r.onData(s, f)
	case *http2.WindowUpdateFrame:
		return r.onWindowUpdate(s, f)
	case *http2.RSTStreamFrame:
		if s != nil {
			r.onReset(s, f.ErrCode)
			return nil
		}
	default:
		c.health.holdOff = 0
		if s != nil && block != nil {
			r.emptyFrames = 0
			r.wakeLater(s)
			s.receiveBlock(block, r.blockEndsStream)
			return nil
		}
	}
	return r.onEmpty()
}

// onEmpty counts a frame that brings no request any further. Each new request
// excuses a few, since its answer may come after it was canceled.
func (r *reader) onEmpty() error {
	const perRequest = 4
	if r.emptyFrames == 0 {
		r.emptySince, r.emptyFromID = r.c.now(), r.c.nextID
	}
	r.emptyFrames++
	requests := (r.c.nextID - r.emptyFromID) / 2
	if int64(r.emptyFrames) <= floodFrames+perRequest*int64(requests) {
		return nil
	}
	r.emptyFrames = 0
	if r.c.now()-r.emptySince > floodPeriod {
		return nil
	}
	return violation(http2.ErrCodeEnhanceYourCalm, "the server floods us with empty frames")
}

func (r *reader) onData(s *stream, f *http2.DataFrame) error {
	c, flow, queued := r.c, int(f.Length), len(r.c.out.frames)
	if !c.recvWindow.take(flow) {
		return violation(http2.ErrCodeFlowControl, errWindowExceeded.Error())
	}
	c.health.holdOff = 0
	kept := 0
	switch {
	case s == nil:
	case s.gotEnd:
		s.reject(http2.ErrCodeStreamClosed, errAfterEnd)
	default:
		r.wakeLater(s)
		kept = s.receiveData(f.Data(), flow, f.StreamEnded())
	}
	c.out.windowUpdate(0, c.recvWindow.giveBack(flow-kept))
	if s == nil && len(c.out.frames) > queued {
		c.out.replies++
	}
	if len(f.Data()) == 0 && (s == nil || !f.StreamEnded()) {
		return r.onEmpty()
	}
	r.emptyFrames = 0
	return nil
}

func (r *reader) onReset(s *stream, code http2.ErrCode) {
	ending := conn.Ending{Reason: conn.Failed, Err: http2.StreamError{StreamID: s.id, Code: code, Cause: errFromPeer}}
	switch {
	case s.end != nil: // The response stands, and the server wants no more of the upload (RFC 9113, section 8.1).
		ending = conn.Ending{Reason: conn.Finished}
	case code == http2.ErrCodeRefusedStream || code == http2.ErrCodeHTTP11Required:
		ending.Stage, s.needsHTTP1 = conn.NotProcessed, code == http2.ErrCodeHTTP11Required
	case code == http2.ErrCodeProtocol: // Some servers do the same to every further stream, so this is as good as a lost connection.
		r.c.drain()
		ending.Stage = s.lostStage()
	}
	s.close(ending)
}

func (r *reader) onWindowUpdate(s *stream, f *http2.WindowUpdateFrame) error {
	c := r.c
	switch {
	case f.StreamID == 0:
		c.sendWindow += int64(f.Increment)
		if c.sendWindow > largestWindow {
			return violation(http2.ErrCodeFlowControl, errWindowOverflow.Error())
		}
	case s == nil:
		return nil
	case f.Increment == 0:
		s.reject(http2.ErrCodeProtocol, errors.New("WINDOW_UPDATE with an increment of 0"))
	case s.sendWindow+int64(f.Increment) > largestWindow:
		s.reject(http2.ErrCodeFlowControl, errWindowOverflow)
	default:
		s.sendWindow += int64(f.Increment)
		if s.upload != nil {
			s.upload.watch.Progress() // The server reads, even if the socket's buffers hide that.
		}
	}
	c.writable.Broadcast()
	return nil
}

func (r *reader) onPing(f *http2.PingFrame) error {
	c := r.c
	if !f.IsAck() {
		c.out.replies++
		return c.out.framer.WritePing(true, f.Data)
	}
	if f.Data[0] == uploadPing && c.confirming != 0 {
		c.uploadsConfirmed()
		return nil
	}
	if f.Data[0] == healthPing && c.pingAnswered() {
		return nil
	}
	return r.onEmpty()
}

func (r *reader) onGoAway(f *http2.GoAwayFrame) {
	c := r.c
	if c.goAway == nil {
		c.goAway = &goAway{last: lastStreamID}
	}
	g := c.goAway
	g.last = min(g.last, f.LastStreamID)
	if g.code == http2.ErrCodeNo {
		debug := f.DebugData()
		g.code, g.debug = f.ErrCode, string(debug[:min(len(debug), longestDebug)])
	}
	c.drain()
	for id, s := range c.streams {
		if id > g.last {
			s.turnAway(conn.NotProcessed)
		}
	}
}

func (r *reader) onSettings(f *http2.SettingsFrame) error {
	c := r.c
	if f.IsAck() {
		if c.roundTrip == 0 {
			c.roundTrip = c.now()
		}
		return r.onEmpty()
	}
	limit, window := c.status.Load().Limit, c.initialWindow
	if !c.settled {
		c.settled, limit = true, unstatedStreams
	}
	for i := range f.NumSettings() {
		setting := f.Setting(i)
		if err := setting.Valid(); err != nil {
			return fmt.Errorf("http2: %w: invalid setting %v", err, setting)
		}
		switch setting.ID {
		case http2.SettingMaxConcurrentStreams:
			limit = int(min(setting.Val, math.MaxInt32))
		case http2.SettingInitialWindowSize:
			window = int64(setting.Val)
		case http2.SettingMaxFrameSize:
			c.frameSize = int(setting.Val)
		case http2.SettingMaxHeaderListSize:
			c.headLimit = int64(setting.Val)
		case http2.SettingHeaderTableSize:
			c.encoder.table.SetMaxDynamicTableSize(setting.Val)
		case http2.SettingEnablePush:
			if setting.Val != 0 {
				return violation(http2.ErrCodeProtocol, "a server may not enable push")
			}
		}
	}
	for _, s := range c.streams {
		s.sendWindow += window - c.initialWindow
		if s.sendWindow > largestWindow {
			return violation(http2.ErrCodeFlowControl, errWindowOverflow.Error())
		}
	}
	c.initialWindow = window
	c.setLimit(limit)
	c.writable.Broadcast()
	c.out.replies++
	return c.out.framer.WriteSettingsAck()
}
