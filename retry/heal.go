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
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/resume"
)

// healingBody continues with a Range request when its connection breaks or stalls.
type healingBody struct {
	sender  sender
	head    savedHead
	version *resume.Version // nil until the first break
	entry   *attempt.Entry  // of the attempt that source belongs to
	source  io.Reader
	offset  int64
	total   int64 // -1 if unknown
	err     error

	mu      sync.Mutex // guards what Close needs, since it may come during a Read
	current io.Closer
	cancel  context.CancelCauseFunc // ends the resumptions; nil before the first
	closed  bool
}

// makeResumable wraps the body of last's response if it can break, and could then be resumed.
func (s *sender) makeResumable(last attempt.Outcome) {
	req, resp := s.req, last.Response
	if _, arrived := body.BufferedLen(resp.Body); arrived || s.nested || s.policy.MaxRetries == 0 {
		return
	}
	if req.Method != http.MethodGet && req.Method != "" || body.Present(req) || req.Header["Range"] != nil {
		return
	}
	// A trailer would be lost with its connection.
	if resp.StatusCode != http.StatusOK || resp.Uncompressed || resp.Trailer != nil || !resume.HasValidator(resp.Header) {
		return
	}
	if ranges := resp.Header["Accept-Ranges"]; len(ranges) == 0 || !strings.EqualFold(ranges[0], "none") {
		resp.Body = &healingBody{sender: *s, head: saveHead(resp), entry: last.Entry, source: resp.Body, total: resp.ContentLength, current: resp.Body}
	}
}

func (b *healingBody) Read(p []byte) (n int, err error) {
	for b.err == nil {
		n, err = b.source.Read(p)
		b.offset += int64(n)
		if err != nil {
			b.err = b.heal(err)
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

// heal returns nil if reading can go on after source has ended with err.
func (b *healingBody) heal(err error) error {
	if b.offset == b.total || err == io.EOF && b.offset > b.total { // Nothing is left to ask for.
		return err
	}
	if b.version == nil {
		b.version = b.head.version(b.total)
	}
	switch {
	case b.version == nil:
		return err
	case err == io.EOF:
		return b.resume(io.ErrUnexpectedEOF) // The server gave a shorter range than was asked for.
	}
	return b.resume(err)
}

func (b *healingBody) resume(broke error) error {
	s := &b.sender
	b.beginResumptions()
	if !b.replace(nil) {
		return broke
	}
	failure := s.evaluateBodyError(b.entry, broke)
	s.req = new(*s.req)
	s.req.Header = layer.CloneHeader(s.req.Header)
	b.version.SetRange(s.req.Header, b.offset, -1)
	s.retries().PastHead = true
	last := s.runRetries(failure, atHead)
	if last.Err == nil && b.continueWith(last) {
		s.shared.resumes.Add(1)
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
	b.source, b.entry = span.Reader(resp.Body), next.Entry
	b.total, b.version.Total = span.Total, span.Total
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
