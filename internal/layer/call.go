package layer

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A Call is what a layer tells those below it about one request. It travels in the
// request's context, but applies only to that request, its copies and its hops:
// not to another that middleware makes with the same context, such as one for a token.
type Call struct {
	// Request is the copy to send on. Its context ends when the original's does,
	// or its Cancel channel closes, so nothing below looks at that channel.
	Request *http.Request
	// Settings begin as those of the Call above. Change them before Request is sent.
	Settings

	ctx      callContext
	request  http.Request
	original *http.Request
	parent   *Call // whose context this one's derives from, whether or not it applies

	cancel        context.CancelCauseFunc // nil if the context is the original's
	holds         atomic.Int32            // the response, and any uploads, that need the context
	watchesCancel bool
	closed        atomic.Bool // the caller closed the body while the request lived
}

// Settings are the part of a [Call] that those below it inherit.
type Settings struct {
	// Retried tells that a loop above makes all the retries.
	Retried bool
	// Uncapped lifts the cap on the body, whatever set it.
	Uncapped bool
	// RedirectOverride, if set, is a download's redirect layer. It replaces the default policy
	// of those below it and, if it has a policy, that of the context too.
	RedirectOverride http.RoundTripper
	// HeadDeadline, if set, is when the request is canceled unless its head has arrived.
	HeadDeadline time.Time
	// Attempt, if set, links the retry loop to the pool.
	Attempt *Attempt
}

type callKey struct{}

type callContext struct {
	context.Context
	call *Call
}

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c.call
	}
	return c.Context.Value(key)
}

// Begin starts a Call for req. Send its Request on, and pass the outcome through [Call.End].
func Begin(req *http.Request) *Call { return begin(req, false) }

// BeginCancelable is [Begin] for a layer that may call [Call.Cancel].
func BeginCancelable(req *http.Request) *Call { return begin(req, true) }

func begin(req *http.Request, cancelable bool) *Call {
	ctx := req.Context()
	c := &Call{original: req, parent: nearestCall(ctx)}
	if c.parent.appliesTo(req) {
		c.Settings = c.parent.Settings
	}
	c.watchesCancel = c.parent.Misses(req)
	if cancelable || c.watchesCancel {
		ctx, c.cancel = context.WithCancelCause(ctx)
		c.holds.Store(1)
	}
	c.ctx = callContext{ctx, c}
	c.request = *req.WithContext(&c.ctx)
	c.Request = &c.request
	if c.watchesCancel {
		go watchCancel(ctx, cancelChannel(req), c.cancel)
	} else if cancelChannel(req) == nil {
		// This channel never closes. Every copy of the request shares it, and no other request does.
		setCancelChannel(c.Request, make(chan struct{}))
	}
	return c
}

// CallOf returns the Call that applies to req, or nil.
func CallOf(req *http.Request) *Call {
	if c := nearestCall(req.Context()); c.appliesTo(req) {
		return c
	}
	return nil
}

// SettingsOf returns the settings of the Call that applies to req, which are zero without one.
func SettingsOf(req *http.Request) Settings {
	if c := CallOf(req); c != nil {
		return c.Settings
	}
	return Settings{}
}

// Misses reports whether req has a Cancel channel that its context does not follow. c may be nil.
func (c *Call) Misses(req *http.Request) bool {
	return cancelChannel(req) != nil && (c == nil || cancelChannel(req) != cancelChannel(c.Request))
}

func nearestCall(ctx context.Context) *Call {
	c, _ := ctx.Value(callKey{}).(*Call)
	return c
}

// appliesTo knows a copy by its Cancel channel, which survives any rewriting of the URL.
// http.Client replaces that for its Timeout, and some middleware builds its request
// anew, so the same method and resource count too.
func (c *Call) appliesTo(req *http.Request) bool {
	const maxHops = 1000 // The links may form a circle.
	if c == nil {
		return false
	}
	ours := c.Request
	for hops := 0; req != nil && hops < maxHops; hops++ {
		if cancelChannel(req) == cancelChannel(ours) {
			return true
		}
		if req.Method == ours.Method && req.URL != nil && ours.URL != nil && req.URL.Host == ours.URL.Host && req.URL.Path == ours.URL.Path {
			return true
		}
		if req.Response == nil {
			break
		}
		req = req.Response.Request
	}
	return false
}

// HeadDeadline returns the time by which the head of req's response must have arrived.
func HeadDeadline(req *http.Request) (time.Time, bool) {
	deadline, ok := req.Context().Deadline()
	if head := SettingsOf(req).HeadDeadline; !head.IsZero() && (!ok || head.Before(deadline)) {
		return head, true
	}
	return deadline, ok
}

// An Attempt is what the retry loop and the pool tell each other about one attempt.
// The loop sets the exported fields before it sends the request.
type Attempt struct {
	// Hedge puts the request at the front of the pool's queue.
	Hedge bool
	// Avoid is an address to stay away from, if there is another.
	Avoid string
	// OnQueue, if set, is called on the request's goroutine as it begins and ends to stand at the pool's limit.
	OnQueue func(queued bool)
	// Outer, if set, is the attempt of a loop above, which hears every report too.
	Outer *Attempt

	mu     sync.Mutex
	report Report
}

// Report is the pool's part of an [Attempt].
type Report struct {
	Address string        // of the peer; "" if none was reached
	Waited  time.Duration // for a connection, dialing included
}

// Report returns what the pool has said so far. It may be called at any time.
func (a *Attempt) Report() Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.report
}

// SetReport is for the pool. a may be nil.
func (a *Attempt) SetReport(report Report) {
	for ; a != nil; a = a.Outer {
		a.mu.Lock()
		a.report = report
		a.mu.Unlock()
	}
}
