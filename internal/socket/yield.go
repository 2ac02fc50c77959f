package socket

import (
	"runtime"
	"time"
)

const (
	// slowYield shows that the process has other work, which requests should not queue behind.
	slowYield = 5 * time.Millisecond
	// After a slow yield, there is none for pauseFactor times as long, up to longestPause.
	pauseFactor  = 32
	longestPause = time.Minute
	// longestRest is the most yields that are skipped in a row for want of company.
	longestRest = 256
)

// pacer skips yields while they take long, or bring no other request along.
type pacer struct {
	rest        int       // doubles with each yield that was in vain
	resting     int       // yields still to skip
	pausedUntil time.Time // may be zero
}

// skip reports whether to go without a yield this time.
func (p *pacer) skip() bool {
	if !p.pausedUntil.IsZero() {
		if time.Until(p.pausedUntil) > 0 {
			return true
		}
		p.pausedUntil = time.Time{}
	}
	if p.resting == 0 {
		return false
	}
	p.resting--
	return true
}

func (p *pacer) note(took time.Duration, inVain bool) {
	switch {
	case took > slowYield:
		p.pausedUntil = time.Now().Add(min(pauseFactor*took, longestPause))
	case inVain:
		p.resting, p.rest = max(p.resting, p.rest), min(2*p.rest+1, longestRest)
	default:
		p.rest /= 2
	}
}

// Yield lets the goroutines that are ready run first. Only the writer may call it.
func (c *Conn) Yield() {
	if !c.pace.skip() {
		before := time.Now()
		runtime.Gosched()
		c.pace.note(time.Since(before), false)
	}
}
