package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/resume"
)

// transferSize is the unit of reading, writing and hashing. Larger ones gain nothing.
const transferSize = 256 << 10

// piece is a range of the file, and how far it has come.
type piece struct {
	start, next int64
	end         int64 // exclusive; -1 if the file's size is unknown
}

// shortBodyError reports a body that ended before the file did.
type shortBodyError struct{ got, want int64 }

func (e shortBodyError) Error() string {
	return fmt.Sprintf("body ended at %d of %d bytes", e.got, e.want)
}

func (shortBodyError) Is(target error) bool {
	return target == ErrSize || target == io.ErrUnexpectedEOF
}

func failed(err error) attempt.Outcome {
	return attempt.Outcome{Err: err, Again: fault.Network(err) || fault.NoSuchHost(err)}
}

// attempt fetches what is missing. It goes round again only for what costs no
// retry: a server that gives short ranges, falling back to one connection, and
// the first start from nothing after a Range was misanswered.
func (j *job) attempt(ctx context.Context) attempt.Outcome {
	for {
		outcome, parallel := j.pass(ctx)
		if outcome.Err == nil && j.part.complete() {
			return outcome
		}
		if outcome.Err != nil && !errors.Is(outcome.Err, resume.ErrMismatch) {
			return outcome
		}
		if outcome.Err == nil {
			continue
		}
		if err := j.part.restart(noVersion, false); err != nil {
			return attempt.Outcome{Err: err}
		}
		switch {
		case parallel:
			j.opts.Connections = 1
		case j.restarted:
			return attempt.Outcome{Err: outcome.Err, Again: true}
		default:
			j.restarted = true
		}
	}
}

// pass asks for the rest of the file, and splits the work if the answer allows it.
func (j *job) pass(ctx context.Context) (outcome attempt.Outcome, parallel bool) {
	start := j.part.resumeAt()
	r, outcome := j.get(ctx, start, -1)
	if r == nil {
		return outcome, false
	}
	defer r.close()
	if err := j.admit(r, start); err != nil {
		return failed(err), false
	}
	version, resumable := j.part.source()
	if j.opts.Connections > 1 && resumable && version.Strong && version.Total >= 0 {
		if pieces := split(r.span.Start, version.Total, j.opts.Connections); pieces.count > 1 {
			return j.fetchPieces(ctx, pieces, r), true
		}
	}
	rest := &piece{start: r.span.Start, next: r.span.Start, end: -1}
	err := j.store(r, rest)
	if err == nil && version.Total < 0 {
		j.part.setTotal(rest.next)
	}
	return failed(err), false
}

// admit decides which bytes r holds. start is where the request asked to begin, or -1.
func (j *job) admit(r *reply, start int64) error {
	old, _ := j.part.source()
	asked := start >= 0
	if asked && r.StatusCode != http.StatusOK {
		if err := r.continues(old, start); err != nil {
			return err
		}
		j.part.setTotal(r.span.Total)
		return j.checkSize(r.span.Total, true)
	}
	version, spliceable := resume.VersionOf(r.Response)
	same := asked && old.Strong && old.Same(r.Response)
	switch {
	case resume.Partial(r.Response, asked):
		return fmt.Errorf("%w: status %d with only a part of the file", resume.ErrMismatch, r.StatusCode)
	case asked && old.Total >= 0 && version.Total >= 0 && version.Total != old.Total && (same || version.Total == old.Total-start):
		return fmt.Errorf("%w: status 200 with the length of a part", resume.ErrMismatch)
	case same && old.Total < 0:
		return fmt.Errorf("%w: status 200 with nothing to show that it is whole", resume.ErrMismatch)
	case version.Total < 0 && j.opts.Size > 0:
		version.Total = j.opts.Size
	case version.Total < 0 && same:
		version.Total = old.Total
	}
	if version.Total >= 0 {
		if err := j.checkSize(version.Total, true); err != nil {
			return err
		}
	}
	version.Checksummed = j.opts.SHA256 != ""
	r.span = resume.Span{End: version.Total, Total: version.Total}
	takesRanges := strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept-Ranges"), ",")), "bytes")
	return j.part.restart(version, spliceable && takesRanges && (version.Strong || j.opts.SHA256 != ""))
}

// checkSize holds the bytes so far, or the final size, against what the caller expects.
func (j *job) checkSize(size int64, final bool) error {
	switch want := j.opts.Size; {
	case j.limit > 0 && size > j.limit:
		j.part.distrust()
		return fmt.Errorf("%w of %d bytes", capped.ErrBodyTooLarge, j.limit)
	case want > 0 && size > want:
		j.part.distrust()
		return fmt.Errorf("%w: the body is longer than %d bytes", ErrSize, want)
	case final && size < want:
		j.part.distrust()
		return shortBodyError{size, want}
	}
	return nil
}

// store writes r's body to the file until the body or p ends.
func (j *job) store(r *reply, p *piece) error {
	var body io.Reader = r
	end := r.span.End
	if p.end >= 0 && p.end < end {
		body, end = io.LimitReader(r, p.end-p.next), p.end
	}
	buf := buffer.Get(transferSize)
	defer buf.Free()
	for {
		n, err := body.Read(buf.B)
		if n > 0 {
			if err := j.keep(p, buf.B[:n], end); err != nil {
				return err
			}
		}
		switch {
		case err == nil:
		case p.next < end && (err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF)):
			return shortBodyError{p.next, r.span.Total}
		case err == io.EOF:
			return nil
		default:
			return err
		}
	}
}

func (j *job) keep(p *piece, data []byte, end int64) error {
	reach := p.next + int64(len(data))
	if err := j.checkSize(reach, false); err != nil {
		return err
	}
	if end >= 0 && reach > end {
		return fmt.Errorf("%w: the body is longer than the file", resume.ErrMismatch)
	}
	return j.part.write(p, data)
}
