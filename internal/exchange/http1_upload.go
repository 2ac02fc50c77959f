package exchange

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/replay"
	"github.com/steady/steady/internal/wire"
)

// upload sends a request with a streamed or large body on its own goroutine, so
// that an early answer is seen (RFC 9112, section 9.5).
type upload struct {
	conn     *HTTP1
	envelope wire.Envelope
	body     *replay.Loan
	trailer  *http.Header
	trace    *httptrace.ClientTrace
	proceed  chan bool     // nil unless the body waits for 100 Continue
	done     chan struct{} // closed when the goroutine ends
	patience sync.Once
	unread   atomic.Int64 // of the body; 0 once it cannot keep the goroutine waiting, negative while unknown

	mu       sync.Mutex
	deadline *time.Timer // limits the wait for the head
	over     bool        // nobody waits for the head any more
	mayWrite bool        // false only while it is certain that nothing was written
	complete bool
	writeErr error
}

func startUpload(c *HTTP1, r *Request) *upload {
	u := &upload{
		conn: c, envelope: r.envelope, body: r.lend(), trailer: &r.Trailer, trace: r.Trace,
		done: make(chan struct{}), mayWrite: true,
	}
	u.unread.Store(u.envelope.Length)
	if r.expectsContinue() {
		u.proceed = make(chan bool, 1)
	}
	go u.run(slices.Clone(r.encoded))
	return u
}

func (u *upload) run(head []byte) {
	defer close(u.done)
	complete, err := u.send(head)
	if writeErr := u.writeError(); err != nil && writeErr == nil {
		u.conn.fail(err) // The body is to blame, and the server would wait for the rest.
	}
	u.mu.Lock()
	u.complete = complete
	switch {
	case u.over:
	case err == nil:
		u.deadline = u.conn.limitHeadWait()
	default:
		u.deadline = time.AfterFunc(moment, u.conn.Close)
	}
	u.mu.Unlock()
	_ = u.body.Close()
	traceWrote(u.trace, err)
}

func (u *upload) send(head []byte) (complete bool, err error) {
	if n, err := u.Write(head); err != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.mayWrite = n > 0
		return false, err
	}
	if u.proceed != nil && !u.awaitContinue() {
		return false, nil
	}
	err = u.sendBody()
	return err == nil, err
}

// awaitContinue reports whether to send the body (RFC 9110, section 10.1.1).
func (u *upload) awaitContinue() bool {
	if u.trace != nil && u.trace.Wait100Continue != nil {
		u.trace.Wait100Continue()
	}
	select {
	case proceed := <-u.proceed:
		return proceed
	case <-time.After(u.conn.base.ExpectContinueTimeout):
		return true
	}
}

func (u *upload) sendBody() error {
	if u.envelope.Length > 0 {
		if direct, err := u.body.Direct(u.sendDirect); direct {
			return err
		}
	}
	buf := buffer.Get(max(buffer.CopySize, u.conn.base.WriteBufferSize))
	defer buf.Free()
	switch {
	case u.envelope.Chunked:
		return wire.WriteChunked(u, u, u.trailer, buf.B)
	case u.envelope.Length > 0:
		return wire.WriteSized(u, u, u.envelope.Length, buf.B)
	}
	_, err := io.CopyBuffer(u, u.body, buf.B)
	return err
}

// sendDirect spares the copy through a buffer: a file goes by sendfile.
func (u *upload) sendDirect(source io.Reader, size int64) (err error) {
	length := u.envelope.Length
	if size != length {
		return wire.LengthError(length, size)
	}
	u.unread.Store(0)
	var sent int64
	file, isFile := source.(*os.File)
	sink, takesFiles := u.conn.sock.Public().(io.ReaderFrom)
	switch {
	case isFile && takesFiles:
		sent, err = sink.ReadFrom(io.LimitReader(file, length))
		if err != nil && readable(file) {
			u.noteWriteError(err)
		}
	case isFile:
		sent, err = buffer.Copy(u, io.LimitReader(file, length))
	default:
		sent, err = io.Copy(u, source)
	}
	if err == nil && sent != length {
		return wire.LengthError(length, sent)
	}
	return err
}

// readable tells which side of a failed sendfile was at fault.
func readable(file *os.File) bool {
	_, err := file.Read(make([]byte, 1))
	return err == nil || err == io.EOF
}

// Read reads the body, and notes its end.
func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	if u.unread.Add(-int64(n)); err != nil {
		u.unread.Store(0)
	}
	return n, err
}

// open reports whether the body may have more to give.
func (u *upload) open() bool { return u.unread.Load() != 0 && !isClosed(u.done) }

// Write sends to the socket, and tells its failures apart from the body's.
func (u *upload) Write(p []byte) (int, error) {
	n, err := u.conn.sock.Write(p)
	if err != nil {
		u.noteWriteError(err)
	}
	return n, err
}

// WriteString keeps io.WriteString from copying a large string in one piece.
func (u *upload) WriteString(s string) (written int, err error) {
	buf := buffer.Get(buffer.CopySize)
	defer buf.Free()
	for n := 0; written < len(s) && err == nil; written += n {
		n, err = u.Write(buf.B[:copy(buf.B, s[written:])])
	}
	return written, err
}

func (u *upload) noteWriteError(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writeErr = err
}

func (u *upload) writeError() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.writeErr
}

// invited is called for 100 Continue.
func (u *upload) invited() {
	if u.proceed != nil && u.trace != nil && u.trace.Got100Continue != nil {
		u.trace.Got100Continue()
	}
	u.decide(true)
}

// decide settles whether a waiting body is sent. The first word counts.
func (u *upload) decide(proceed bool) {
	select {
	case u.proceed <- proceed:
	default:
	}
}

// answered is called for the final head. A body that still waits is sent unless
// the connection is closing, as in net/http.
func (u *upload) answered(keepsAlive bool) {
	u.decide(keepsAlive)
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.over = true; u.deadline != nil && !u.deadline.Stop() {
		u.complete = false // The timer is closing the socket.
	}
	u.deadline = nil
}

// finished reports whether the whole request was sent. The first call allows a moment for that.
func (u *upload) finished() bool {
	u.patience.Do(func() { awaitMoment(u.done) })
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.complete
}

// abandon stops an upload whose socket has been closed, and reports whether
// anything may have been written.
func (u *upload) abandon() (wrote bool) {
	u.answered(false)
	u.body.Interrupt()
	awaitMoment(u.done)
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.mayWrite
}
