package retry

import (
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/pool"
)

// sender is one request across its attempts and resumptions. It is for one goroutine.
type sender struct {
	upstream
	req     *http.Request    // its context is all that ends it
	outer   *layer.Call      // nil unless it is needed to fold Request.Cancel into that context
	nested  bool             // a loop above makes the retries
	history *attempt.History // nil unless a Tracker follows this loop

	body    body.Replay
	loop    *attempt.Loop // nil until it is needed
	hedged  bool
	cookies cookieLog
}

func (p *Policy) sender(shared *sharedState, req *http.Request) sender {
	s := sender{upstream: upstream{policy: p, shared: shared}, req: req, nested: layer.SettingsOf(req).Retried}
	if !s.nested {
		s.history = attempt.HistoryOf(req.Context())
	}
	return s
}

// send makes all the attempts. finish may go on with each, past its head. Pass the result to [sender.end].
func (s *sender) send(finish func(attempt.Outcome) attempt.Outcome) attempt.Outcome {
	if layer.CallOf(s.req).Misses(s.req) {
		s.outer = layer.Begin(s.req)
		s.req = s.outer.Request
	}
	if s.replaysBody() {
		s.body = body.NewReplay(s.req)
		defer s.body.Finish(true)
	}
	return s.runRetries(finish(s.attempt()), finish)
}

// end returns the last outcome as the answer to the caller's request.
func (s *sender) end(last attempt.Outcome) (*http.Response, error) {
	if s.outer == nil {
		return last.Response, last.Err
	}
	return s.outer.End(last.Response, last.Err)
}

// runRetries follows up an outcome for as long as that calls for another attempt and gets one.
func (s *sender) runRetries(last attempt.Outcome, finish func(attempt.Outcome) attempt.Outcome) attempt.Outcome {
	if !last.Again && s.history == nil {
		return last
	}
	return s.retries().Run(s.req, last, func() attempt.Outcome {
		if err := s.body.Renew(s.req.Context()); err != nil {
			return attempt.Outcome{Err: fmt.Errorf("retry: getting the request's body again: %w", err)}
		}
		return finish(s.attempt())
	})
}

// atHead is the finish of an attempt that is over once its head has arrived.
func atHead(o attempt.Outcome) attempt.Outcome { return o }

func (s *sender) retries() *attempt.Loop {
	if s.loop == nil {
		s.loop = &attempt.Loop{Schedule: s.policy.schedule(), Logger: s.policy.Logger, Limiter: limiter{s.policy, s.shared}}
		if s.nested || layer.OptionsOf(s.req.Context()).NoRetries || sdkRetries(s.req.Header) {
			s.loop.MaxRetries = 0
		}
	}
	return s.loop
}

func (s *sender) replaysBody() bool {
	return body.Present(s.req) && s.req.GetBody != nil && s.policy.MaxRetries > 0 && !s.nested
}

// attempt sends the request once, or twice side by side if it is hedged.
func (s *sender) attempt() attempt.Outcome {
	if s.mayHedge() {
		return s.sendHedged()
	}
	if s.needsNoCall() {
		return s.evaluate(&pendingAttempt{}, s.exchange(s.req))
	}
	a := s.prepare(false)
	return s.evaluate(&a, a.send())
}

// needsNoCall reports whether an attempt can go on as it is. Below the pool or an http.Transport
// there is as a rule no loop to tell anything, and a copy that does would slow a small request by 4% to 6%.
func (s *sender) needsNoCall() bool {
	if s.history != nil || s.policy.limitsTime() || len(s.cookies) > 0 ||
		s.req.URL.Scheme != "https" && s.req.URL.Scheme != "http" { // RegisterProtocol may put anything behind another.
		return false
	}
	switch next := s.next.(type) {
	case *pool.Transport: // It reads a body in memory through a view of its own.
		_, inMemory := s.body.InMemory()
		return !s.replaysBody() || inMemory && s.loop == nil
	case *http.Transport:
		// RegisterProtocol can put a loop behind http and https too, and nothing shows that, unless the
		// transport has no protocol of its own. Elsewhere such a loop can repeat only the first attempt.
		forwards := next.Protocols != nil && *next.Protocols == http.Protocols{}
		return !forwards && !s.replaysBody() && s.loop == nil
	}
	return false
}

// evaluate records what an attempt got, and says whether that calls for another.
func (s *sender) evaluate(a *pendingAttempt, res result) attempt.Outcome {
	if s.nested { // The loop above takes the pool's mark off.
		return attempt.Outcome{Response: res.resp, Err: res.err, Entry: a.entry}
	}
	marked := res.err
	res.err = fault.UnmarkRerouted(marked)
	o := attempt.Outcome{Response: res.resp, Err: res.err, Entry: a.entry}
	if a.link != nil {
		a.entry.End(a.link.Report(), res.resp, res.err)
	}
	if res.resp != nil {
		s.cookies.merge(s.req, res)
	}
	o.Again = s.policy.retryable(s.req, res.resp, res.err)
	if o.Again {
		o.Unsafe, o.Rerouted = !repeatable(s.req, res), layer.Rerouted(res.resp, marked)
	} else if res.err == nil {
		s.shared.budget.earn(s.req.URL)
	}
	return o
}

// evaluateBodyError is the outcome of the attempt behind entry, once the reading of its body has failed.
func (s *sender) evaluateBodyError(entry *attempt.Entry, err error) attempt.Outcome {
	return attempt.Outcome{
		Err: err, Entry: entry,
		Again:  !s.nested && s.policy.retryable(s.req, nil, err),
		Unsafe: !safeToRepeat(s.req),
	}
}
