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

// route is where a request's attempts go, and under which rules. Either next or client is set.
type route struct {
	policy *Policy
	ledger *ledger
	next   http.RoundTripper
	client *http.Client
}

// flight is one attempt. It shares nothing with its sender, so it can run on a goroutine of its own.
type flight struct {
	route
	call    *layer.Call
	link    *layer.Attempt // to the pool
	entry   *attempt.Entry // nil unless something needs it
	timeout *activeTimer   // nil without AttemptTimeout
}

// answer is what a flight got.
type answer struct {
	resp       *http.Response
	err        error
	redirected bool // resp or err is about a later hop
}

// company is whether an attempt may have another beside it.
type company bool

const alone, racing company = false, true

// prepare readies the next attempt, and starts its AttemptTimeout.
func (s *sender) prepare(c company) flight {
	f := flight{route: s.route}
	if c == racing || s.policy.limitsTime() {
		f.call = layer.BeginCancelable(s.req)
	} else {
		f.call = layer.Begin(s.req)
	}
	call, out := f.call, f.call.Request
	call.Retried = true
	if s.replaysBody() {
		out.Body = s.body.Take()
	}
	hasJar := s.client != nil && s.client.Jar != nil
	// http.Client adds a Jar's cookies in place, and a loser may still read its request when the caller has it back.
	if hasJar || c == racing || len(s.cookies) > 0 {
		out.Header, out.URL = cloneHeader(out.Header), new(*out.URL)
		s.cookies.apply(out, hasJar)
	}
	// An attempt that times out before it has a connection may be repeated whatever its method.
	if s.tally != nil || s.policy.AttemptTimeout > 0 && !layer.SafeToRepeat(s.req) {
		ctx, entry := attempt.Follow(out.Context(), s.tally)
		*out, f.entry = *out.WithContext(ctx), entry
	}
	if s.nested && s.policy.AttemptTimeout == 0 {
		return f // The loop above keeps its link to the pool.
	}
	f.link = &layer.Attempt{Outer: call.Attempt}
	if above := call.Attempt; above != nil {
		f.link.Hedge, f.link.Avoid, f.link.OnQueue = above.Hedge, above.Avoid, above.OnQueue
	}
	call.Attempt = f.link
	if s.policy.AttemptTimeout > 0 {
		f.timeout = startActiveTimer(f.link, s.policy.AttemptTimeout, func() { call.Cancel(fault.ErrAttemptTimeout) })
	}
	return f
}

func cloneHeader(header http.Header) http.Header {
	if header == nil {
		return http.Header{}
	}
	return header.Clone()
}

// send makes the attempt, up to its head.
func (f *flight) send() answer {
	a := f.exchange(f.call.Request)
	expired := f.timeout.stop() && errors.Is(context.Cause(f.call.Request.Context()), fault.ErrAttemptTimeout)
	a.resp, a.err = f.call.End(a.resp, a.err)
	switch {
	case expired:
		f.ledger.timedOut.Add(1)
		a.close() // It came too late: its context has ended.
		a.resp = nil
		if !errors.Is(a.err, fault.ErrAttemptTimeout) {
			a.err = fault.ErrAttemptTimeout
		}
		if f.entry.NeverConnected() {
			a.err = fault.MarkUnsent(a.err)
		}
	case a.err == nil && f.policy.StallTimeout > 0:
		watchStalls(a.resp, f.call, f.policy.StallTimeout, &f.ledger.stalls)
	}
	return a
}

func (r *route) exchange(req *http.Request) (a answer) {
	if r.client != nil {
		return do(*r.client, req)
	}
	a.resp, a.err = r.next.RoundTrip(req)
	// Next may be a client in disguise, which follows redirects itself.
	if a.err != nil {
		_, a.redirected = errors.AsType[*url.Error](a.err)
	} else if a.resp != nil {
		a.redirected = a.resp.Request != nil && a.resp.Request.Response != req.Response
	}
	return a
}

func do(client http.Client, req *http.Request) answer {
	check, redirected := layer.CheckOf(&client), false
	client.CheckRedirect = func(hop *http.Request, via []*http.Request) error {
		redirected = true
		return check(hop, via)
	}
	resp, err := client.Do(req)
	return answer{resp, origin.RedactError(err), redirected}
}

func (a answer) close() {
	if a.resp != nil {
		_ = a.resp.Body.Close()
	}
}
