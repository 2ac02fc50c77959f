// Package retry sends a request again when that is safe and may help.
//
// It retries network failures and the statuses 429, 500, 502, 503 and 504, with
// doubling, jittered pauses that honour Retry-After and never outlast a deadline.
// When it gives up, the caller gets the last response, readable, or the last error.
//
// A request that the server may have acted on is repeated only if its method is
// idempotent (for PUT and DELETE, without a precondition), it has an
// Idempotency-Key header, or its context is [Idempotent].
// Any request is repeated if it provably never left, or was refused with 429 or
// REFUSED_STREAM. A body is replayed through GetBody, and never buffered.
//
// [Policy.AttemptTimeout], [Policy.StallTimeout] and [Policy.HedgeAfter] deal with
// servers that hang, under the same rules.
//
// Retries never multiply: where loops are stacked, the outermost makes them all.
package retry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const defaultMaxDelay = 5 * time.Second

// The errors of [Policy.AttemptTimeout] and [Policy.StallTimeout], for errors.Is. Both report Timeout().
var (
	ErrAttemptTimeout error = fault.ErrAttemptTimeout
	ErrStalled        error = fault.ErrStalled
)

// Policy says what is retried, how often and how soon. [New] and [NewClient]
// fill in the defaults; the zero value never retries.
type Policy struct {
	// MaxRetries counts the attempts after the first. The default is 2.
	MaxRetries int
	// BaseDelay is the first pause, which then doubles; the default is 500 ms.
	// MaxDelay is the longest; the default, and the meaning of 0, is 5 s.
	BaseDelay, MaxDelay time.Duration
	// Jitter is the share of a pause that is random, from 0 to 1. The default is 0.5.
	Jitter float64
	// AttemptTimeout limits each attempt's wait for the response's head, dialing
	// included, but not its time at the pool's limit. The attempt then fails with
	// [ErrAttemptTimeout], and is retried at once if that is safe. 0 means none.
	AttemptTimeout time.Duration
	// StallTimeout fails a Read of the response's body that gets no byte for this
	// long, with [ErrStalled]. The body then heals if it can. 0 means none.
	StallTimeout time.Duration
	// HedgeAfter sends a request that is safe to repeat once more, if it has had
	// no head for this long. The first head that needs no retry wins. A hedge
	// counts as a retry, and a request has one at most. 0 means never.
	HedgeAfter time.Duration
	// RetryAfter reads the pause that a failed response asks for in an API's own
	// spelling, in place of Retry-After. With false, the usual headers count.
	// It must not read the body.
	RetryAfter func(*http.Response) (time.Duration, bool)
	// ClampRetryAfter pauses for MaxDelay when the server asks for more, instead of giving up.
	ClampRetryAfter bool
	// DisableBudget lifts the limit on the retries that go to one origin. The
	// budget holds 50; a retry takes one, five answers that need none earn one
	// back, and it refills slowly by itself.
	DisableBudget bool
	// ShouldRetry widens or narrows what counts as a passing failure. It gets each
	// attempt's response or error, with the default's verdict, and must not read
	// the body. It cannot make an unsafe repeat happen: see [Idempotent].
	ShouldRetry func(req *http.Request, resp *http.Response, err error, verdict bool) bool
	// Logger gets a warning for each retry, with the origin but no path or query. Nil is silent.
	Logger *slog.Logger
}

func defaultPolicy() Policy {
	return Policy{MaxRetries: 2, BaseDelay: 500 * time.Millisecond, MaxDelay: defaultMaxDelay, Jitter: 0.5}
}

// Idempotent returns a context in which the caller vouches that repeating a request is safe.
func Idempotent(ctx context.Context) context.Context {
	return layer.WithOptions(ctx, func(o *layer.Options) { o.Idempotent = true })
}

// Disable returns a context in which requests get one attempt, and broken bodies
// are not resumed. The pool's one resend after a dead kept connection stays on.
func Disable(ctx context.Context) context.Context {
	return layer.WithOptions(ctx, func(o *layer.Options) { o.NoRetries = true })
}

func (p *Policy) schedule() attempt.Schedule {
	s := attempt.Schedule{
		MaxRetries: p.MaxRetries, BaseDelay: p.BaseDelay, MaxDelay: p.MaxDelay,
		Jitter: p.Jitter, ClampRetryAfter: p.ClampRetryAfter, RetryAfter: p.RetryAfter,
	}
	if s.MaxDelay == 0 {
		s.MaxDelay = defaultMaxDelay
	}
	return s
}

func (p *Policy) check() error {
	s := p.schedule()
	if err := s.Check(); err != nil {
		return fmt.Errorf("retry: %w", err)
	}
	switch {
	case p.AttemptTimeout < 0:
		return fmt.Errorf("retry: AttemptTimeout is negative (%v); 0 means none", p.AttemptTimeout)
	case p.StallTimeout < 0:
		return fmt.Errorf("retry: StallTimeout is negative (%v); 0 means none", p.StallTimeout)
	case p.HedgeAfter < 0:
		return fmt.Errorf("retry: HedgeAfter is negative (%v); 0 means never", p.HedgeAfter)
	}
	return nil
}

func (p *Policy) limitsTime() bool { return p.AttemptTimeout > 0 || p.StallTimeout > 0 }

// retryable reports whether an attempt failed in a way that may not last.
func (p *Policy) retryable(req *http.Request, resp *http.Response, err error) bool {
	var verdict bool
	if err != nil {
		if req.Context().Err() != nil {
			return false
		}
		verdict = fault.Network(err) || errors.Is(err, ErrAttemptTimeout) // Whatever the layers below made of that.
	} else {
		switch resp.StatusCode {
		case http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadGateway,
			http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			verdict = !attempt.Declined(resp)
		}
	}
	if p.ShouldRetry != nil {
		return p.ShouldRetry(req, resp, err, verdict)
	}
	return verdict
}

// repeatable reports whether req may be sent again after this failure. Once it
// has been redirected, a refusal speaks only of the last hop.
func repeatable(req *http.Request, res result) bool {
	refused := fault.Unsent(res.err) || res.err == nil && res.resp.StatusCode == http.StatusTooManyRequests
	return refused && !res.redirected && body.Replayable(req) || safeToRepeat(req)
}

// safeToRepeat reports whether req may be sent again whatever the server has done with it.
func safeToRepeat(req *http.Request) bool { return body.Replayable(req) && layer.SafeToRepeat(req) }

// sdkRetries reports whether a request comes from an SDK that shows a retry loop
// of its own, which is then the outermost.
func sdkRetries(header http.Header) bool {
	for name, values := range header {
		switch http.CanonicalHeaderKey(name) {
		case "X-Stainless-Retry-Count":
			if len(values) > 0 {
				return true
			}
		case "Amz-Sdk-Request": // "attempt=1; max=3"
			text := strings.ToLower(strings.ReplaceAll(strings.Join(values, ";"), " ", ""))
			if text != "" && !slices.Contains(strings.Split(text, ";"), "max=1") {
				return true
			}
		}
	}
	return false
}
