package keepalive

import "time"

// Limits bound a connection's age. Zero means no limit.
type Limits struct {
	Lifetime    time.Duration // from its creation
	IdleTimeout time.Duration // from its last use
}

// Idle is a connection that waits for its next request.
type Idle[C any] struct {
	Link              C
	Created, LastUsed time.Time
	ServerLimit       time.Duration // from [ServerLimit]; shortens Limits.IdleTimeout; 0 = none
}

// Remaining returns how much longer idle stays usable; limited is false if it does so for ever.
func Remaining[C any](idle Idle[C], limits Limits, now time.Time) (left time.Duration, limited bool) {
	idleLimit := limits.IdleTimeout
	if idle.ServerLimit > 0 && (idleLimit <= 0 || idle.ServerLimit < idleLimit) {
		idleLimit = idle.ServerLimit
	}
	if idleLimit > 0 {
		left, limited = idleLimit-age(idle.LastUsed, now), true
	}
	if limits.Lifetime > 0 {
		if life := limits.Lifetime - age(idle.Created, now); !limited || life < left {
			left, limited = life, true
		}
	}
	return left, limited
}

// Usable reports whether idle is within its lifetime and its idle limit. A
// connection that has reached either one exactly is not.
func Usable[C any](idle Idle[C], limits Limits, now time.Time) bool {
	left, limited := Remaining(idle, limits, now)
	return !limited || left > 0
}

// Sweep splits idle into the usable and the expired, keeping their order. It
// does not change its argument.
func Sweep[C any](idle []Idle[C], limits Limits, now time.Time) (usable, expired []Idle[C]) {
	for _, entry := range idle {
		if Usable(entry, limits, now) {
			usable = append(usable, entry)
		} else {
			expired = append(expired, entry)
		}
	}
	return usable, expired
}

// age believes whichever clock says more: the monotonic one stands still while
// the machine sleeps, and the wall clock can be set back.
func age(since, now time.Time) time.Duration {
	return max(now.Sub(since), time.Duration(now.UnixNano()-since.UnixNano()), 0)
}
