package abort

import (
	"context"
	"time"
)

type headDeadlineKey struct{}

// WithHeadDeadline announces that the request will be canceled at t unless its
// response's head has arrived. It cancels nothing itself.
func WithHeadDeadline(ctx context.Context, t time.Time) context.Context {
	if earlier, ok := ctx.Value(headDeadlineKey{}).(time.Time); ok && earlier.Before(t) {
		return ctx
	}
	return context.WithValue(ctx, headDeadlineKey{}, t)
}

// HeadDeadline returns the time by which a response's head must have arrived:
// the earlier of ctx's own deadline and the one from [WithHeadDeadline].
func HeadDeadline(ctx context.Context) (time.Time, bool) {
	deadline, ok := ctx.Deadline()
	if head, set := ctx.Value(headDeadlineKey{}).(time.Time); set && (!ok || head.Before(deadline)) {
		return head, true
	}
	return deadline, ok
}
