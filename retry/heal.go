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

// healingBody continues with a Range request when its connection breaks.
type healingBody struct {
	transport *Transport
	req       *http.Request
	version   resume.Version
	retries   int
	source    io.Reader
	offset    int64
	err       error

	mu      sync.Mutex // guards what Close needs, since it may come during a Read
	current io.Closer
	cancel  context.CancelCauseFunc // ends the latest resumption
	closed  bool
}

// offerHealing wraps resp's body if it can break, and could then be spliced.
func (t *Transport) offerHealing(req *http.Request, resp *http.Response, retries int) {
	if _, arrived := body.BufferedLen(resp.Body); arrived || req.Method != http.MethodGet && req.Method != "" || body.Present(req) {
		return
	}
	// A trailer would be lost with its connection.
	if !resume.HasValidator(resp.Header) || req.Header["Range"] != nil || resp.Trailer != nil || strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none") {
		return
	}
	if version, spliceable := resume.VersionOf(resp); spliceable && version.Strong {
		resp.Body = &healingBody{transport: t, req: req, version: version, retries: retries, source: resp.Body, current: resp.Body}
	}
}

func (b *healingBody) Read(p []byte) (n int, err error) {
	for b.err == nil {
		n, err = b.source.Read(p)
		b.offset += int64(n)
		if err == io.EOF && b.offset < b.version.Total {
			err = io.ErrUnexpectedEOF // The server gave a shorter range than was asked for.
		}
		if err != nil {
			b.err = b.mend(err)
		}
		if n > 0 || err == nil {
			break
		}
	}
	return n, b.err
}

// mend returns nil if reading can go on after broke.
func (b *healingBody) mend(broke error) error {
	if broke == io.EOF {
		b.endResumption()
		return broke
	}
	ctx, cancel := context.WithCancelCause(b.req.Context())
	if !b.replace(nil, cancel) {
		return broke
	}
	t, req := b.transport, b.req.Clone(ctx)
	if req.Header == nil {
		req.Header = http.Header{}
	}
	b.version.SetRange(req.Header, b.offset, -1)
	s := sender{policy: &t.Policy, ledger: &t.ledger, req: req}
	loop := s.loop()
	loop.Retries, loop.PastHead = b.retries, true
	last := loop.Settle(req, attempt.Outcome{Err: broke, Again: t.passing(b.req, nil, broke)},
		func() attempt.Outcome { return t.try(&s, s.begin()) })
	b.retries = loop.Retries
	if last.Err == nil && b.continueWith(last.Response) {
		t.ledger.resumes.Add(1)
		return nil
	}
	defer b.endResumption()
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return broke
}

func (b *healingBody) continueWith(resp *http.Response) bool {
	span, err := b.version.Continues(resp, b.offset)
	if err != nil {
		_ = resp.Body.Close()
		return false
	}
	b.source, b.version.Total = span.Reader(resp.Body), span.Total
	return b.replace(resp.Body, nil)
}

// replace closes the current body, which frees its connection, and installs the
// next body or the next resumption's cancel. It reports false after Close.
func (b *healingBody) replace(next io.Closer, cancel context.CancelCauseFunc) bool {
	b.mu.Lock()
	old, closed := b.current, b.closed
	if closed {
		old = next
	} else {
		b.current = next
	}
	if cancel != nil && !closed {
		b.cancel, cancel = cancel, b.cancel
	}
	b.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
	if cancel != nil {
		cancel(nil)
	}
	return !closed
}

func (b *healingBody) endResumption() {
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
	b.endResumption()
	return err
}
