package retry

import (
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
)

// sender is one request across its attempts.
type sender struct {
	policy *Policy
	ledger *ledger
	req    *http.Request
	body   body.Replay
}

func (s *sender) loop() attempt.Loop {
	return attempt.Loop{Schedule: s.policy.schedule(), Logger: s.policy.Logger, Gate: gate{s.policy, s.ledger}}
}

// send makes the attempts, giving try a new Call and body each time.
func (s *sender) send(try func(*layer.Call) attempt.Outcome) (last attempt.Outcome, retries int) {
	if s.replaysBody() {
		s.body = body.NewReplay(s.req)
		defer s.body.Finish(true)
	}
	last = try(s.begin())
	if !last.Again || layer.SettingsOf(s.req).Retried || layer.OptionsOf(s.req.Context()).NoRetries || sdkRetries(s.req) {
		return last, 0
	}
	loop := s.loop()
	last = loop.Settle(s.req, last, func() attempt.Outcome {
		if err := s.body.Renew(s.req.Context()); err != nil {
			return attempt.Outcome{Err: fmt.Errorf("retry: getting the request's body again: %w", err)}
		}
		return try(s.begin())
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

// begin starts an attempt's Call, in which the loops below make no retries.
func (s *sender) begin() *layer.Call {
	call := layer.Begin(s.req)
	call.Retried = true
	if s.replaysBody() {
		call.Request.Body = s.body.Take()
	}
	return call
}
