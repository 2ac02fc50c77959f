package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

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
	end         int64 // exclusive; -1 for all the rest
}

// shortBodyError reports a body that ended before the file did.
type shortBodyError struct{ got, want int64 }

func (e shortBodyError) Error() string {
	return fmt.Sprintf("body ended at %d of %d bytes", e.got, e.want)
}

func (shortBodyError) Is(target error) bool {
	return target == ErrSize || target == io.ErrUnexpectedEOF
}

// attempt fetches what is missing. It goes round again only for what costs no
// retry: a server that gives short ranges, falling back to one connection, and
// the first start from nothing after a Range was misanswered.
func (j *job) attempt(ctx context.Context) attempt.Outcome {
	for {
		outcome, parallel := j.fetchRest(ctx)
		if outcome.Err == nil && !j.part.complete() {
			continue
		}
		if !errors.Is(outcome.Err, resume.ErrMismatch) {
			return outcome
		}
		if err := j.part.restart(noVersion, false); err != nil {
			return attempt.Outcome{Err: err}
		}
		switch {
		case parallel:
			j.opts.Connections = 1
		case j.restarted:
			outcome.Again = true
			return outcome
		default:
			j.restarted = true
		}
	}
}

// fetchRest asks for the rest of the file, and splits the work if the answer allows it.
func (j *job) fetchRest(ctx context.Context) (outcome attempt.Outcome, parallel bool) {
	start := j.part.resumeAt()
	r, outcome := j.get(ctx, start, -1, nil)
	if r == nil {
		return outcome, false
	}
	defer r.close()
	if err := j.accept(r, start); err != nil {
		return r.outcome(err), false
	}
	version, resumable := j.part.source()
	if j.opts.Connections > 1 && resumable && (version.Strong || version.HasStrongETag()) && version.Total >= 0 {
		if pieces := split(r.span.Start, version.Total, j.opts.Connections); pieces.count > 1 {
			outcome = j.fetchPieces(ctx, pieces, r)
			outcome.Entry = r.entry
			return outcome, true
		}
	}
	rest := &piece{start: r.span.Start, next: r.span.Start, end: -1}
	err := j.copyBody(r, rest)
	if version.Total < 0 && (err == nil || errors.Is(err, fault.ErrNoCloseNotify) && j.provenByChecksum()) {
		err = nil
		j.part.setTotal(rest.next)
	}
	return r.outcome(err), false
}

func (j *job) provenByChecksum() bool { return j.opts.SHA256 != "" && j.part.digest.verify() == nil }

// accept decides which bytes r holds. start is where the request asked to begin, or -1.
func (j *job) accept(r *response, start int64) error {
	version, resumable := resume.VersionOf(r.Response)
	if total := resume.RangeTotal(r.Response); total >= 0 {
		j.announced = version
		j.announced.Total = total
	}
	old, _ := j.part.source()
	if r.StatusCode == http.StatusPartialContent || r.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		if err := r.continues(old, start); err != nil {
			return err
		}
		j.part.setTotal(r.span.Total)
		return j.checkSize(r.span.Total, true)
	}

	asked := start >= 0
	same := asked && old.Same(r.Response) && (old.Strong || old.HasStrongETag())
	switch {
	case resume.Partial(r.Response, asked):
		return fmt.Errorf("%w: status %d with only a part of the file", resume.ErrMismatch, r.StatusCode)
	case asked && old.Total >= 0 && version.Total >= 0 && version.Total != old.Total && (same || version.Total == old.Total-start):
		return fmt.Errorf("%w: status %d with the length of a part", resume.ErrMismatch, r.StatusCode)
	case same && old.Total < 0:
		return fmt.Errorf("%w: status %d with nothing to show that it is whole", resume.ErrMismatch, r.StatusCode)
	case version.Total >= 0:
		j.announced = version
	case j.opts.Size > 0:
		version.Total = j.opts.Size
	case !j.announced.ReplacedBy(version):
		version.Total = j.announced.Total
	}
	if version.Total >= 0 {
		if err := j.checkSize(version.Total, true); err != nil {
			return err
		}
	}
	version.Checksummed = j.opts.SHA256 != ""
	r.span = resume.Span{End: version.Total, Total: version.Total}
	takesRanges := strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept-Ranges"), ",")), "bytes")
	return j.part.restart(version, resumable && takesRanges && (version.Strong || version.Checksummed))
}

// checkSize holds the bytes so far, or the final size, against what the caller expects.
func (j *job) checkSize(size int64, final bool) (err error) {
	switch want := j.opts.Size; {
	case j.limit > 0 && size > j.limit:
		err = fault.BodyTooLarge(j.limit)
	case want > 0 && size > want:
		err = fmt.Errorf("%w: the body is longer than %d bytes", ErrSize, want)
	case final && size < want:
		err = shortBodyError{size, want}
	default:
		return nil
	}
	j.part.forbidResume()
	return err
}

// copyBody writes r's body to the file until the body or p ends.
func (j *job) copyBody(r *response, p *piece) error {
	body, end := r.body, r.span.End
	if p.end >= 0 && p.end < end {
		body, end = io.LimitReader(body, p.end-p.next), p.end
	}
	buf := buffer.Get(transferSize)
	defer buf.Free()
	for {
		n, err := body.Read(buf.B)
		if n > 0 {
			if err := j.write(p, buf.B[:n], end); err != nil {
				return err
			}
		}
		switch {
		case err == nil:
		case p.next < end && (err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF)):
			return shortBodyError{p.next, r.span.Total}
		case err == io.EOF || p.next == end && errors.Is(err, fault.ErrNoCloseNotify):
			return nil
		case errors.Is(err, errOverrun):
			j.part.forbidResume()
			return err
		default:
			return err
		}
	}
}

func (j *job) write(p *piece, data []byte, end int64) error {
	reach := p.next + int64(len(data))
	if err := j.checkSize(reach, false); err != nil {
		return err
	}
	if end >= 0 && reach > end {
		return fmt.Errorf("%w: it is longer than the %d bytes that were announced", resume.ErrMismatch, end)
	}
	return j.part.write(p, data)
}
