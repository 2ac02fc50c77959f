package attempt

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/wire"
)

// Schedule is how many retries there may be, and how far apart.
type Schedule struct {
	MaxRetries          int
	BaseDelay, MaxDelay time.Duration
	Jitter              float64
	ClampRetryAfter     bool
}

// Check refuses settings that make no sense.
func (s *Schedule) Check() error {
	switch {
	case s.MaxRetries < 0:
		return fmt.Errorf("MaxRetries is negative (%d)", s.MaxRetries)
	case s.BaseDelay < 0:
		return fmt.Errorf("BaseDelay is negative (%v)", s.BaseDelay)
	case s.MaxDelay < 0:
		return fmt.Errorf("MaxDelay is negative (%v)", s.MaxDelay)
	case s.Jitter < 0 || s.Jitter > 1 || math.IsNaN(s.Jitter):
		return fmt.Errorf("a Jitter of %v is not between 0 and 1", s.Jitter)
	}
	return nil
}

// Pause returns the wait before the next attempt, given the retries so far and
// the failed response, if any. It reports false if the server asks for more
// than the schedule allows.
func (s *Schedule) Pause(retries int, resp *http.Response, now time.Time) (time.Duration, bool) {
	pause := s.MaxDelay
	if s.BaseDelay <= s.MaxDelay>>retries {
		pause = s.BaseDelay << retries
	}
	pause -= time.Duration(s.Jitter * rand.Float64() * float64(pause))
	if resp == nil {
		return pause, true
	}
	asked := RetryAfter(resp.Header, now)
	return min(max(pause, asked), s.MaxDelay), asked <= s.MaxDelay || s.ClampRetryAfter
}

// RetryAfter returns the wait that a response asks for (RFC 9110, section
// 10.2.3), or 0. A date is measured from the response's own Date, since the two
// clocks may disagree. Huge values saturate.
func RetryAfter(header http.Header, now time.Time) time.Duration {
	text := strings.TrimSpace(header.Get("Retry-After"))
	if text != "" && strings.Trim(text, "0123456789.") == "" {
		seconds, _ := strconv.ParseFloat(text, 64) // +Inf if out of range, 0 if malformed.
		if seconds >= math.MaxInt64/float64(time.Second) {
			return math.MaxInt64
		}
		return time.Duration(seconds * float64(time.Second))
	}
	date, ok := wire.ParseDate(text)
	if !ok {
		return 0
	}
	if serverNow, ok := wire.ParseDate(header.Get("Date")); ok {
		now = serverNow
	}
	return max(date.Sub(now), 0)
}
