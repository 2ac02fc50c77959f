package http2

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/layer"
)

const (
	// Uploads wait while this much is queued. New requests wait later, so that uploads cannot shut them out.
	dataBacklog = 128 << 10
	headBacklog = 256 << 10

	// writeErrorGrace is how long the reader has, after a write has failed, to find a GOAWAY or an alert that says why.
	writeErrorGrace = 250 * time.Millisecond
)

// sendQueue holds the frames that the writer has yet to take. They leave in the order
// in which they came, so an acknowledgement never overtakes what was sized before it.
type sendQueue struct {
	framer  *http2.Framer // writes to the queue, which cannot fail
	frames  []byte
	memory  *buffer.Buffer // behind frames; nil while that is empty
	taken   int64          // bytes that the writer has taken so far
	last    int            // bytes in its last batch
	replies int            // queued frames that the server provoked
	busy    bool           // the writer has been woken, and has not finished
}

func (q *sendQueue) init() { q.framer = http2.NewFramer(q, nil) }

// reserve makes room to append n bytes to q.frames.
func (q *sendQueue) reserve(n int) {
	if need := len(q.frames) + n; need > cap(q.frames) {
		larger := buffer.Get(max(need, 2*len(q.frames), q.last))
		q.frames = append(larger.B[:0], q.frames...)
		q.memory.Free()
		q.memory = larger
	}
}

func (q *sendQueue) Write(p []byte) (int, error) {
	q.reserve(len(p))
	q.frames = append(q.frames, p...)
	return len(p), nil
}

// beginFrame queues a frame's header and makes room for its payload, which the Framer would copy twice.
func (q *sendQueue) beginFrame(kind http2.FrameType, flags http2.Flags, id uint32, length int) {
	q.reserve(frameHeaderSize + length)
	q.frames = append(q.frames, byte(length>>16), byte(length>>8), byte(length), byte(kind), byte(flags))
	q.frames = binary.BigEndian.AppendUint32(q.frames, id)
}

func (q *sendQueue) data(id uint32, p []byte, end bool) {
	q.beginFrame(http2.FrameData, flagIf(end, http2.FlagDataEndStream), id, len(p))
	q.frames = append(q.frames, p...)
}

// headers queues a field block as HEADERS and any CONTINUATION frames.
func (q *sendQueue) headers(id uint32, block []byte, frameSize int, end bool) {
	kind, flags := http2.FrameHeaders, flagIf(end, http2.FlagHeadersEndStream)
	for len(block) > 0 {
		n := min(len(block), frameSize)
		q.beginFrame(kind, flags|flagIf(n == len(block), http2.FlagHeadersEndHeaders), id, n)
		q.frames = append(q.frames, block[:n]...)
		kind, flags, block = http2.FrameContinuation, 0, block[n:]
	}
}

func flagIf(set bool, flag http2.Flags) http2.Flags {
	if set {
		return flag
	}
	return 0
}

// windowUpdate does nothing for an increment of 0.
func (q *sendQueue) windowUpdate(id uint32, increment int) {
	if increment > 0 {
		_ = q.framer.WriteWindowUpdate(id, uint32(increment))
	}
}

// The first byte of our pings tells their purpose.
const (
	healthPing = iota
	uploadPing
)

func (q *sendQueue) ping(purpose byte) { _ = q.framer.WritePing(false, [8]byte{purpose}) }

// take empties the queue. The caller frees memory once it has written frames.
func (q *sendQueue) take() (frames []byte, memory *buffer.Buffer) {
	frames, memory = q.frames, q.memory
	q.frames, q.memory, q.replies, q.last = nil, nil, 0, len(frames)
	q.taken += int64(len(frames))
	return frames, memory
}

// end is the offset of the next frame in all that the connection sends.
func (q *sendQueue) end() int64 { return q.taken + int64(len(q.frames)) }

func (q *sendQueue) discard() { q.frames = q.frames[:0] }

// flush sees to it that the queue is written. It needs c.mu.
func (c *connection) flush() {
	if len(c.out.frames) > 0 && !c.out.busy {
		c.out.busy = true
		layer.Signal(c.wakeWriter)
	}
}

func (c *connection) writeLoop() {
	var yieldFrom time.Duration
	for {
		<-c.wakeWriter
		for busy := true; busy; {
			if c.callers.Load() > 1 {
				yieldFrom = c.yield(yieldFrom)
			}
			last, err := c.writeBatch()
			if last || err != nil {
				c.writerEnded(err)
				return
			}
			c.mu.Lock()
			busy = len(c.out.frames) > 0
			c.out.busy = busy
			c.mu.Unlock()
		}
	}
}

// yield lets other callers add their frames to the next write, unless it is too soon, and returns
// when it may do so again. Behind goroutines that compute, a yield costs far more than it saves.
func (c *connection) yield(from time.Duration) (next time.Duration) {
	const timeSlice = 10 * time.Millisecond // of Go's scheduler
	began := c.now()
	if began < from {
		return from
	}
	runtime.Gosched()
	if took := c.now() - began; took > timeSlice {
		return began + 20*took
	}
	return 0
}

// writeBatch writes all that is queued. It is the last batch if the connection has been shut down.
func (c *connection) writeBatch() (last bool, err error) {
	c.mu.Lock()
	frames, memory := c.out.take()
	last = c.err != nil
	c.mu.Unlock()
	defer memory.Free()
	return last, c.write(frames)
}

// writerEnded shuts the connection down if a write has failed.
func (c *connection) writerEnded(err error) {
	close(c.writerDone)
	if err == nil {
		return
	}
	c.mu.Lock()
	c.drain()
	c.unlock()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		layer.Wait(context.Background(), c.closed, writeErrorGrace)
	}
	c.shutDown(err)
}

// write sends p in pieces, so that uploads see a slow link move. Under WriteByteTimeout
// they are small, since TLS does not survive a timeout even after some progress.
func (c *connection) write(p []byte) error {
	timeout, piece := c.engine.writeTimeout, 64<<10
	if timeout > 0 {
		piece = 4 << 10
		defer c.sock.SetWriteDeadline(time.Time{}) //nolint:errcheck // TLS may write while it reads.
	}
	for len(p) > 0 {
		if timeout > 0 {
			_ = c.sock.SetWriteDeadline(time.Now().Add(timeout))
		}
		size := min(len(p), piece)
		c.written.Add(int64(size)) // Beforehand, since the answer may come before Write returns.
		c.writable.Broadcast()
		c.writeBegan.Store(int64(c.now()) + 1)
		n, err := c.sock.Write(p[:size])
		c.writeBegan.Store(0)
		c.written.Add(int64(n - size))
		if err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
		p = p[n:]
	}
	return nil
}

// writingFor is how long the socket has been busy with the write that is under way, if any.
func (c *connection) writingFor() time.Duration {
	if began := c.writeBegan.Load(); began != 0 {
		return c.now() - time.Duration(began-1)
	}
	return 0
}

// delivered is about how much of all that the connection sends has reached the peer.
func (c *connection) delivered() int64 {
	backlog, _ := c.sock.Backlog()
	return c.written.Load() - int64(backlog)
}
