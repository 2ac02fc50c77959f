package replay

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"

	"github.com/steady/steady/internal/abort"
	"github.com/steady/steady/internal/fault"
)

var errReadAfterClose = errors.New("http: read on closed request body")

// A Loan is a request body lent to one attempt, whose goroutines may outlive
// it. It closes the body once, turns a panic in it into an error, and tells
// when the attempt has let go.
type Loan struct {
	body io.ReadCloser

	mu       sync.Mutex
	held     bool // Close spares a body that was never read
	touched  bool
	ended    bool // no further Read reaches the body
	disposed bool // the body's Close was begun, or the body was reclaimed
	busy     int  // calls into the body that are under way
	quiet    chan struct{}
}

// Lend wraps body for one attempt.
func Lend(body io.ReadCloser) *Loan { return &Loan{body: body, quiet: make(chan struct{})} }

// Hold is like [Lend], but an unread body survives Close until the lender calls
// [Loan.Reclaim] or [Loan.Forfeit].
func Hold(body io.ReadCloser) *Loan {
	l := Lend(body)
	l.held = true
	return l
}

func (l *Loan) Read(p []byte) (n int, err error) {
	if !l.enter() {
		return 0, errReadAfterClose
	}
	defer l.leave(&err)
	if n, err = l.body.Read(p); err != nil && err != io.EOF {
		err = fault.FromBody(err)
	}
	return n, err
}

// Direct calls send with the [Memory] or regular *os.File behind the loan, which
// can reach a socket without a copy. It reports false for any other body.
func (l *Loan) Direct(send func(source io.Reader, size int64) error) (ok bool, err error) {
	if !l.enter() {
		return true, errReadAfterClose
	}
	defer l.leave(&err)
	if memory := InMemory(l.body); memory != nil {
		return true, send(memory, int64(memory.Len()))
	}
	switch source := unwrap(l.body).(type) {
	case *Loan:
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

// Close may be called at any time, and more than once.
func (l *Loan) Close() (err error) {
	l.mu.Lock()
	l.ended = true
	spare := l.disposed || l.held && !l.touched
	if !spare {
		l.disposed = true
		l.busy++
	}
	l.mu.Unlock()
	if spare {
		return nil
	}
	defer l.leave(&err)
	return l.body.Close()
}

// Reclaim ends a held loan and returns the body if the attempt never read it.
// Otherwise it returns nil and changes nothing.
func (l *Loan) Reclaim() io.ReadCloser {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.touched || l.disposed {
		return nil
	}
	l.ended, l.disposed = true, true
	close(l.quiet)
	return l.body
}

// Forfeit gives up the right to [Loan.Reclaim], and carries out a Close that was put off.
func (l *Loan) Forfeit() {
	l.mu.Lock()
	l.held = false
	putOff := l.ended && !l.touched
	l.mu.Unlock()
	if putOff {
		_ = l.Close()
	}
}

// Interrupt fails every later Read, and wakes one that is blocked by closing
// the body. It never blocks, though that Close may.
func (l *Loan) Interrupt() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	if l.busy > 0 && !l.disposed {
		go l.Close()
	}
}

// Quiet is closed once the body is closed and no longer being read.
func (l *Loan) Quiet() <-chan struct{} { return l.quiet }

// Renew closes the body, waits until it is no longer being read, and only then
// calls req.GetBody, which may rewind the same source. It gives up when req ends.
func (l *Loan) Renew(req *http.Request) (io.ReadCloser, error) {
	l.Forfeit()
	go l.Close() // It may block behind a Read.
	select {
	case <-l.quiet:
		return req.GetBody()
	case <-req.Context().Done():
	case <-abort.Channel(req):
	}
	return nil, abort.Cause(req)
}

func (l *Loan) enter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return false
	}
	l.touched = true
	l.busy++
	return true
}

// leave must be deferred directly, so that it can recover.
func (l *Loan) leave(err *error) {
	switch p := recover().(type) {
	case nil:
	case error:
		*err = fmt.Errorf("panic in request body: %w", p)
	default:
		*err = fmt.Errorf("panic in request body: %v", p)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy--; l.busy == 0 && l.disposed {
		close(l.quiet)
	}
}
