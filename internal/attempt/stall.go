package attempt

import (
	"io"
	"math"
	"net/http"
	"time"
)

// A StallTimer runs a function when one wait for bytes has lasted too long. A nil
// one never does. It is safe for concurrent use.
type StallTimer struct {
	limit time.Duration
	timer *time.Timer
}

// NewStallTimer returns a stopped timer, or nil if limit is not positive.
func NewStallTimer(limit time.Duration, stalled func()) *StallTimer {
	if limit <= 0 {
		return nil
	}
	s := &StallTimer{limit, time.AfterFunc(math.MaxInt64, stalled)}
	s.Stop()
	return s
}

// Start begins a wait.
func (s *StallTimer) Start() {
	if s != nil {
		s.timer.Reset(s.limit)
	}
}

// Stop ends a wait.
func (s *StallTimer) Stop() {
	if s != nil {
		s.timer.Stop()
	}
}

// stallReader counts only its own waiting as silence, not the time that its caller takes.
type stallReader struct {
	body    io.Reader
	timer   *StallTimer
	chunked bool
	most    int // that one Read of a chunked body asks for
}

// Reader returns resp's body with the timer running during each Read.
func (s *StallTimer) Reader(resp *http.Response) io.Reader {
	if s == nil {
		return resp.Body
	}
	return &stallReader{body: resp.Body, timer: s, chunked: resp.TransferEncoding != nil, most: 1}
}

func (r *stallReader) Read(p []byte) (int, error) {
	r.timer.Start()
	defer r.timer.Stop()
	if !r.chunked {
		return r.body.Read(p)
	}
	// net/http fills all of p from a chunk before it returns, so a slow body is asked for little.
	const largestRead, slowShare = 256 << 10, 16
	began := time.Now()
	n, err := r.body.Read(p[:min(len(p), r.most)])
	r.most = min(2*r.most, largestRead)
	if time.Since(began) > r.timer.limit/slowShare {
		r.most = 1
	}
	return n, err
}
