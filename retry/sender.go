package retry

import (
	"fmt"
	"io"
	"net/http"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/replay"
)

// sender is one request across its attempts.
type sender struct {
	policy   *Policy
	ledger   *ledger
	req      *http.Request
	attempts int
	loan     *replay.Loan // the last attempt's body, unless that was in memory
}

func (s *sender) loop() attempt.Loop {
	return attempt.Loop{Schedule: s.policy.schedule(), Logger: s.policy.Logger, Gate: gate{s.policy, s.ledger}}
}

// retry follows up a first attempt that failed, giving try a new body each time.
func (s *sender) retry(first attempt.Outcome, try func(body io.ReadCloser) attempt.Outcome) (last attempt.Outcome, retries int) {
	loop := s.loop()
	last = loop.Settle(s.req, first, func() attempt.Outcome {
		body, err := s.nextBody()
		if err != nil {
			return attempt.Outcome{Err: err}
		}
		return try(body)
	})
	return last, loop.Retries
}

// judge reports whether an attempt calls for another.
func (s *sender) judge(resp *http.Response, err error, redirected bool) bool {
	if s.policy.passing(s.req, resp, err) {
		return repeatable(s.req, resp, err, redirected)
	}
	if err == nil {
		s.ledger.budget.earn(s.req.URL)
	}
	return false
}

func (s *sender) replaysBody() bool {
	return body.Present(s.req) && s.req.GetBody != nil && s.policy.MaxRetries > 0
}

// lend wraps body so that the next GetBody cannot disturb an attempt that is still sending it.
func (s *sender) lend(body io.ReadCloser) io.ReadCloser {
	s.loan = nil
	if body == nil || body == http.NoBody {
		return body
	}
	if memory := replay.InMemory(body); memory != nil {
		return replay.Detach(memory)
	}
	s.loan = replay.Lend(body)
	return s.loan
}

func (s *sender) nextBody() (body io.ReadCloser, err error) {
	switch {
	case !s.replaysBody():
		return s.req.Body, nil
	case s.loan != nil:
		body, err = s.loan.Renew(s.req)
	default:
		body, err = s.req.GetBody()
	}
	if err != nil {
		return nil, fmt.Errorf("retry: getting the request's body again: %w", err)
	}
	return body, nil
}
