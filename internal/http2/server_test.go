package http2_test

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	engine "github.com/steady/steady/internal/http2"
)

// server is the scripted end of a connection, in a synctest bubble. A test writes its
// frames. It reads the client's by itself, and holds each against the RFC: see check_test.go.
type server struct {
	t      testing.TB
	socket net.Conn

	writing chan struct{} // a lock that the bubble can wait for
	framer  *http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer

	mu      sync.Mutex
	changed sync.Cond
	connState
	accepted int
	stalled  bool // it does not read
	deaf     bool // it does not answer pings
	gone     bool
}

// bubble runs test against a server that has sent settings. base may be nil.
func bubble(t *testing.T, base *http.Transport, test func(*testing.T, *client, *server), settings ...http2.Setting) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c, s := connect(t, base)
		s.settings(settings...)
		synctest.Wait()
		test(t, c, s)
	})
}

// connect returns before the server has sent its SETTINGS.
func connect(t *testing.T, base *http.Transport) (*client, *server) {
	if base == nil {
		base = new(http.Transport)
	}
	near, far := net.Pipe()
	s := serve(t, far)
	return open(t, engine.NewEngine(base), base, near), s
}

func serve(t testing.TB, socket net.Conn) *server {
	s := &server{t: t, socket: socket, writing: make(chan struct{}, 1), framer: http2.NewFramer(socket, nil), connState: newConnState()}
	s.changed.L, s.encoder, s.framer.AllowIllegalWrites = &s.mu, hpack.NewEncoder(&s.block), true
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.readFrames()
		s.update(func() { s.gone = true })
	}()
	t.Cleanup(func() {
		_ = socket.Close()
		s.stall(false)
		<-done
	})
	return s
}

func (s *server) readFrames() {
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(s.socket, preface); err != nil {
		return
	}
	if string(preface) != http2.ClientPreface {
		s.t.Errorf("the client began with %q", preface)
	}
	framer := http2.NewFramer(nil, s.socket)
	for {
		s.await(func() bool { return !s.stalled })
		frame, err := framer.ReadFrame()
		if err != nil {
			if err != io.EOF && err != io.ErrUnexpectedEOF && err != io.ErrClosedPipe {
				s.t.Errorf("the client sent a malformed frame: %v (%v)", err, framer.ErrorDetail())
			}
			return
		}
		var deaf bool
		s.update(func() { err, deaf = s.check(frame), s.deaf })
		if err != nil {
			s.t.Errorf("the client's %v: %v", frame.Header(), err)
		}
		if ping, ok := frame.(*http2.PingFrame); ok && !ping.IsAck() && !deaf {
			s.write(func(f *http2.Framer) error { return f.WritePing(true, ping.Data) })
		}
	}
}

func (s *server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// await returns once done, which runs under s.mu, reports true, or the connection has ended.
func (s *server) await(done func() bool) (alive bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.gone && !done() {
		s.changed.Wait()
	}
	return !s.gone
}

// stall stops the reading after one more frame.
func (s *server) stall(stalled bool) { s.update(func() { s.stalled = stalled }) }

// seen returns what the client has sent, once it has nothing more to do.
func (s *server) seen() connState {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.connState
}

// write reports false once the client has closed the connection.
func (s *server) write(frames func(*http2.Framer) error) bool {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	return frames(s.framer) == nil
}

// settings acknowledges the client's along with the first.
func (s *server) settings(settings ...http2.Setting) {
	s.write(func(f *http2.Framer) error {
		var first bool
		s.update(func() { first, s.greeted, s.unacked = !s.greeted, true, append(s.unacked, settings) })
		err := f.WriteSettings(settings...)
		if first && err == nil {
			s.await(func() bool { return s.clientSettings != nil })
			err = f.WriteSettingsAck()
		}
		return err
	})
}

func streamLimit(n uint32) http2.Setting {
	return http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: n}
}

func streamWindow(n uint32) http2.Setting {
	return http2.Setting{ID: http2.SettingInitialWindowSize, Val: n}
}

func (s *server) goAway(last uint32, code http2.ErrCode) {
	s.write(func(f *http2.Framer) error { return f.WriteGoAway(last, code, []byte("bye")) })
}

// grant enlarges the connection's window.
func (s *server) grant(n int) {
	s.update(func() { s.uploadWindow += n })
	s.write(func(f *http2.Framer) error { return f.WriteWindowUpdate(0, uint32(n)) })
}

// call is the server's view of one stream.
type call struct {
	s *server
	*record
}

// accept waits for the next request's head. Its record is nil if the connection has ended.
func (s *server) accept() (next call) {
	next.s = s
	s.await(func() bool {
		if s.accepted < len(s.order) {
			next.record = s.order[s.accepted]
			s.accepted++
		}
		return next.record != nil
	})
	return next
}

// seen returns what the client has sent on this stream, once it has nothing more to do.
func (c call) seen() record {
	synctest.Wait()
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return *c.record
}

const (
	more = false
	end  = true
)

// headers takes names and values in turn.
func (c call) headers(end bool, fields ...string) {
	c.s.write(func(*http2.Framer) error {
		c.s.block.Reset()
		for pair := range slices.Chunk(fields, 2) {
			_ = c.s.encoder.WriteField(hpack.HeaderField{Name: pair[0], Value: pair[1]})
		}
		return c.writeBlock(end, c.s.block.Bytes())
	})
}

func (c call) writeBlock(end bool, block []byte) error {
	const frameSize = 16 << 10
	c.s.update(func() { c.answered = c.answered || end })
	n := min(len(block), frameSize)
	err := c.s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: c.id, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)})
	for block = block[n:]; len(block) > 0 && err == nil; block = block[n:] {
		n = min(len(block), frameSize)
		err = c.s.framer.WriteContinuation(c.id, n == len(block), block[:n])
	}
	return err
}

// frame sends one DATA frame, whatever the windows say.
func (c call) frame(end bool, data string, padding []byte) {
	c.s.update(func() { c.charge(end, len(data)+len(padding)+min(len(padding), 1)) })
	c.s.write(func(f *http2.Framer) error { return f.WriteDataPadded(c.id, end, []byte(data), padding) })
}

func (c call) charge(end bool, n int) {
	c.credit, c.s.credit, c.sent, c.answered = c.credit-n, c.s.credit-n, c.sent+n, c.answered || end
}

// data sends text as the client's windows allow, until the stream is reset.
func (c call) data(end bool, text string) {
	for last := false; !last; {
		n, reset := 0, false
		alive := c.s.await(func() bool {
			n, reset = min(len(text), 16<<10, c.credit, c.s.credit), c.reset != ""
			last = n == len(text)
			ready := reset || last || n > 0
			if ready && !reset {
				c.charge(end && last, n)
			}
			return ready
		})
		if !alive || reset {
			return
		}
		c.s.write(func(f *http2.Framer) error { return f.WriteData(c.id, end && last, []byte(text[:n])) })
		text = text[n:]
	}
}

func (c call) ok(body string) {
	c.headers(more, ":status", "200")
	c.data(end, body)
}

func (c call) rst(code http2.ErrCode) {
	c.s.update(func() { c.dropped = true })
	c.s.write(func(f *http2.Framer) error { return f.WriteRSTStream(c.id, code) })
}

// grant enlarges the stream's window.
func (c call) grant(n int) {
	c.s.update(func() { c.granted += n })
	c.s.write(func(f *http2.Framer) error { return f.WriteWindowUpdate(c.id, uint32(n)) })
}

// exchange starts req, and returns both its ends.
func (s *server) exchange(c *client, req *http.Request) (<-chan result, call) {
	done := c.start(req)
	return done, s.accept()
}

// openBody returns a response of which only the head has been sent.
func (s *server) openBody(c *client, req *http.Request, fields ...string) (result, call) {
	done, call := s.exchange(c, req)
	call.headers(more, append([]string{":status", "200"}, fields...)...)
	got := <-done
	if got.Err != nil {
		s.t.Fatal(got.Err)
	}
	return got, call
}

// stillServes shows that the connection has survived.
func (s *server) stillServes(c *client) {
	s.t.Helper()
	done := c.start(get(s.t))
	synctest.Wait()
	if len(done) > 0 {
		s.t.Fatalf("the connection is no longer usable: %v", (<-done).Err)
	}
	s.accept().ok("alive")
	(<-done).want(s.t, 200, "alive")
}
