package body

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/steady/steady/internal/fault"
)

var errReadAfterClose = errors.New("http: read on closed request body")

// Outgoing is a request body in the hands of one attempt, whose goroutines may
// outlive it. It closes the source once, turns a panic in it into an error, and
// tells when the attempt has let go. It is safe for concurrent use.
type Outgoing struct {
	source   io.ReadCloser
	consumed chan struct{} // closed once no further Read reaches the source
	released chan struct{} // closed once the source is closed and no call into it is under way

	mu       sync.Mutex
	reusable bool // Close spares the source while it is unread, for the next attempt
	started  bool
	atEOF    bool
	stopped  bool // Close or Interrupt was called
	closing  bool // the source's Close has begun, or the source was taken back
	calls    int  // into the source, under way
}

func newOutgoing(source io.ReadCloser) *Outgoing {
	return &Outgoing{source: source, reusable: true, consumed: make(chan struct{}), released: make(chan struct{})}
}

func (o *Outgoing) Read(p []byte) (n int, err error) {
	if err := o.enter(); err != nil {
		return 0, err
	}
	defer o.leave(&err)
	n, err = o.source.Read(p)
	if err != nil && err != io.EOF {
		err = fault.FromBody(err)
	}
	return n, err
}

// Direct calls send with the reader in memory or the regular *os.File behind o,
// which can reach a socket without a copy. It reports false for any other body.
func (o *Outgoing) Direct(send func(source io.Reader, size int64) error) (ok bool, err error) {
	if err := o.enter(); err != nil {
		return true, err
	}
	defer o.leave(&err)
	if m := inMemory(o.source); m != nil {
		return true, send(m, int64(m.Len()))
	}
	switch source := unwrap(o.source).(type) {
	case *Outgoing:
		return source.Direct(send)
	case *os.File:
		if size, regular := unreadSize(source); regular {
			return true, send(source, size)
		}
	}
	return false, nil
}

func unreadSize(f *os.File) (size int64, regular bool) {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // Files in /proc claim to be empty.
		return 0, false
	}
	offset, err := f.Seek(0, io.SeekCurrent)
	return info.Size() - offset, err == nil
}

// Close may be called at any time, and more than once. It blocks if the source's Close does.
func (o *Outgoing) Close() (err error) {
	o.mu.Lock()
	o.stopped = true
	spare := o.closing || o.reusable && !o.started
	if !spare {
		o.closing = true
		o.calls++
	}
	o.notify()
	o.mu.Unlock()
	if spare {
		return nil
	}
	defer o.leave(&err)
	return o.source.Close()
}

// Interrupt fails every later Read, and wakes one that is blocked by closing the
// source on another goroutine. It never blocks. Call Close afterwards all the same.
func (o *Outgoing) Interrupt() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopped = true
	o.notify()
	if o.calls > 0 && !o.closing {
		go o.Close()
	}
}

// unread reports whether the source has never been read or closed.
func (o *Outgoing) unread() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.started && !o.closing
}

// takeBack ends the attempt's use and returns the source if it was never read.
// Otherwise it returns nil and changes nothing.
func (o *Outgoing) takeBack() io.ReadCloser {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.started || o.closing {
		return nil
	}
	o.stopped, o.closing = true, true
	o.notify()
	return o.source
}

// giveUp leaves the source to the attempt for good, and carries out a Close that was put off.
func (o *Outgoing) giveUp() {
	o.mu.Lock()
	o.reusable = false
	putOff := o.stopped && !o.started
	o.mu.Unlock()
	if putOff {
		_ = o.Close()
	}
}

func (o *Outgoing) enter() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.stopped:
		return errReadAfterClose
	case o.atEOF: // A hedge may have rewound the source by now.
		return io.EOF
	}
	o.started = true
	o.calls++
	return nil
}

// leave must be deferred directly, so that it can recover.
func (o *Outgoing) leave(err *error) {
	switch p := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("panic in request body: %w", p)
	default:
		*err = fmt.Errorf("panic in request body: %v", p)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls--
	o.atEOF = o.atEOF || *err == io.EOF
	o.notify()
}

func (o *Outgoing) notify() {
	if o.calls > 0 {
		return
	}
	if o.stopped || o.atEOF {
		closeOnce(o.consumed)
	}
	if o.closing {
		closeOnce(o.released)
	}
}

func closeOnce(c chan struct{}) {
	select {
	case <-c:
	default:
		close(c)
	}
}
