package retry

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// upstream is where a request's attempts go, and under which rules. Either next or client is set.
type upstream struct {
	policy *Policy
	shared *sharedState
	next   http.RoundTripper
	client *http.Client
}

// pendingAttempt is one attempt, up to its head. It shares nothing with its sender, so it can run on a goroutine of its own.
type pendingAttempt struct {
	upstream
	call    *layer.Call
	link    *layer.Attempt // to the pool
	entry   *attempt.Entry // nil unless something needs it
	timeout *attemptTimer  // nil without AttemptTimeout
}

// result is what an attempt got.
type result struct {
	resp       *http.Response
	err        error
	redirected bool // resp or err is about a later hop
}

// prepare readies the next attempt, and starts its AttemptTimeout.
// A concurrent one may have another beside it.
func (s *sender) prepare(concurrent bool) pendingAttempt {
	a := pendingAttempt{upstream: s.upstream}
	if concurrent || s.policy.limitsTime() {
		a.call = layer.BeginCancelable(s.req)
	} else {
		a.call = layer.Begin(s.req)
	}
	call, out := a.call, a.call.Request
	call.Retried = true
	if s.replaysBody() {
		out.Body = s.body.Take()
	}
	hasJar := s.client != nil && s.client.Jar != nil
	// http.Client adds a Jar's cookies in place, and a loser may still read its request when the caller has it back.
	if hasJar || concurrent || len(s.cookies) > 0 {
		out.Header, out.URL = layer.CloneHeader(out.Header), new(*out.URL)
		s.cookies.apply(out, hasJar)
	}
	// An attempt that times out before it has a connection may be repeated whatever its method.
	if s.history != nil || s.policy.AttemptTimeout > 0 && !layer.SafeToRepeat(s.req) {
		ctx, entry := attempt.StartEntry(out.Context(), s.history)
		*out, a.entry = *out.WithContext(ctx), entry
	}
	if s.nested && s.policy.AttemptTimeout == 0 {
		return a // The loop above keeps its link to the pool.
	}
	a.link = &layer.Attempt{Outer: call.Attempt}
	if above := call.Attempt; above != nil {
		a.link.Hedge, a.link.Avoid, a.link.OnQueue = above.Hedge, above.Avoid, above.OnQueue
	}
	call.Attempt = a.link
	if s.policy.AttemptTimeout > 0 {
		a.timeout = startAttemptTimer(a.link, s.policy.AttemptTimeout, func() { call.Cancel(fault.ErrAttemptTimeout) })
	}
	return a
}

// send makes the attempt, up to its head.
func (a *pendingAttempt) send() result {
	res := a.exchange(a.call.Request)
	expired := a.timeout.stop() && errors.Is(context.Cause(a.call.Request.Context()), fault.ErrAttemptTimeout)
	res.resp, res.err = a.call.End(res.resp, res.err)
	switch {
	case expired:
		a.shared.timedOut.Add(1)
		res.close() // It came too late: its context has ended.
		res.resp = nil
		if !errors.Is(res.err, fault.ErrAttemptTimeout) {
			res.err = fault.ErrAttemptTimeout
		}
		if a.entry.NeverConnected() {
			res.err = fault.MarkUnsent(res.err)
		}
	case res.err == nil && a.policy.StallTimeout > 0:
		watchStalls(res.resp, a.call, a.policy.StallTimeout, &a.shared.stalls)
	}
	return res
}

func (u *upstream) exchange(req *http.Request) (res result) {
	if u.client != nil {
		return do(*u.client, req)
	}
	res.resp, res.err = u.next.RoundTrip(req)
	// Next may be a client in disguise, which follows redirects itself.
	if res.err != nil {
		_, res.redirected = errors.AsType[*url.Error](res.err)
	} else if res.resp != nil {
		res.redirected = res.resp.Request != nil && res.resp.Request.Response != req.Response
	}
	return res
}

func do(client http.Client, req *http.Request) result {
	check, redirected := layer.CheckOf(&client), false
	client.CheckRedirect = func(hop *http.Request, via []*http.Request) error {
		redirected = true
		return check(hop, via)
	}
	resp, err := client.Do(req)
	return result{resp, origin.RedactError(err), redirected}
}

func (res result) close() {
	if res.resp != nil {
		_ = res.resp.Body.Close()
	}
}
