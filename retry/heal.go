package retry

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/resume"
)

// healingBody continues with a Range request when its connection breaks or stalls.
type healingBody struct {
	sender  sender
	version resume.Version
	entry   *attempt.Entry // of the attempt that source belongs to
	source  io.Reader
	offset  int64
	err     error

	mu      sync.Mutex // guards what Close needs, since it may come during a Read
	current io.Closer
	cancel  context.CancelCauseFunc // ends the resumptions; nil before the first
	closed  bool
}

// offerHealing wraps the body of last's response if it can break, and could then be resumed.
func (s *sender) offerHealing(last attempt.Outcome) {
	req, resp := s.req, last.Response
	if _, arrived := body.BufferedLen(resp.Body); arrived || s.nested || s.policy.MaxRetries == 0 {
		return
	}
	if req.Method != http.MethodGet && req.Method != "" || body.Present(req) || req.Header["Range"] != nil {
		return
	}
	// A trailer would be lost with its connection.
	if !resume.HasValidator(resp.Header) || resp.Trailer != nil || strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none") {
		return
	}
	if version, resumable := resume.VersionOf(resp); resumable && version.Strong {
		resp.Body = &healingBody{sender: *s, version: version, entry: last.Entry, source: resp.Body, current: resp.Body}
	}
}

func (b *healingBody) Read(p []byte) (n int, err error) {
	for b.err == nil {
		n, err = b.source.Read(p)
		b.offset += int64(n)
		if err == io.EOF && b.offset < b.version.Total {
			err = io.ErrUnexpectedEOF // The server gave a shorter range than was asked for.
		}
		b.err = err
		if err != nil && err != io.EOF && b.offset != b.version.Total { // At the total, nothing is left to ask for.
			b.err = b.resume(err)
		}
		if b.err != nil {
			b.endResumptions()
		}
		if n > 0 || err == nil {
			break
		}
	}
	return n, b.err
}

// resume returns nil if reading can go on after broke.
func (b *healingBody) resume(broke error) error {
	s := &b.sender
	b.beginResumptions()
	if !b.replace(nil) {
		return broke
	}
	failure := s.judgeBody(b.entry, broke)
	s.req = s.req.WithContext(s.req.Context())
	s.req.Header = cloneHeader(s.req.Header)
	b.version.SetRange(s.req.Header, b.offset, -1)
	s.retries().PastHead = true
	last := s.settle(failure, atHead)
	if last.Err == nil && b.continueWith(last) {
		s.ledger.resumes.Add(1)
		return nil
	}
	if cause := context.Cause(s.req.Context()); cause != nil {
		return cause
	}
	return broke
}

func (b *healingBody) continueWith(next attempt.Outcome) bool {
	resp := next.Response
	span, err := b.version.Continues(resp, b.offset)
	if err != nil {
		_ = resp.Body.Close()
		return false
	}
	b.source, b.entry, b.version.Total = span.Reader(resp.Body), next.Entry, span.Total
	return b.replace(resp.Body)
}

// replace closes the current body, which frees its connection, and installs the
// next, which may be nil. After Close it closes that too, and reports false.
func (b *healingBody) replace(next io.Closer) bool {
	b.mu.Lock()
	old, closed := b.current, b.closed
	if closed {
		old = next
	} else {
		b.current = next
	}
	b.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
	return !closed
}

// beginResumptions gives the sender a context that Close can end.
func (b *healingBody) beginResumptions() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancel == nil {
		ctx, cancel := context.WithCancelCause(b.sender.req.Context())
		b.sender.req, b.cancel = b.sender.req.WithContext(ctx), cancel
	}
}

func (b *healingBody) endResumptions() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancel != nil {
		b.cancel(body.ErrClosed)
	}
}

func (b *healingBody) WriteTo(w io.Writer) (int64, error) { return buffer.Copy(w, b) }

func (b *healingBody) Close() (err error) {
	b.mu.Lock()
	current := b.current
	b.current, b.closed = nil, true
	b.mu.Unlock()
	if current != nil {
		err = current.Close()
	}
	b.endResumptions()
	return err
}
