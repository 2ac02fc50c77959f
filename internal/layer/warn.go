package layer

import (
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/origin"
)

const warningsPerMinute = 100

// Warnings limits how often a warning is logged. The zero value is ready, and safe for concurrent use.
type Warnings struct {
	mu     sync.Mutex
	recent []warning // those of the last minute
}

type warning struct {
	origin origin.Origin
	at     time.Time
}

// Allow reports whether to warn about o now: at most once a minute for an origin, and 100 times a minute in all.
func (w *Warnings) Allow(o origin.Origin, now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.recent) > 0 && now.Sub(w.recent[0].at) >= time.Minute {
		w.recent = w.recent[1:]
	}
	if len(w.recent) >= warningsPerMinute || slices.ContainsFunc(w.recent, func(r warning) bool { return r.origin == o }) {
		return false
	}
	w.recent = append(w.recent, warning{o.Clone(), now})
	return true
}
