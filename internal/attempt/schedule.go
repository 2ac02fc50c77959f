package attempt

import (
	"errors"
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
	RetryAfter          func(*http.Response) (time.Duration, bool) // may be nil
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

// backoff returns the pause after so many retries, where the server asks for none.
func (s *Schedule) backoff(retries int) time.Duration {
	pause := s.MaxDelay
	if s.BaseDelay <= s.MaxDelay>>retries {
		pause = s.BaseDelay << retries
	}
	return pause - time.Duration(s.Jitter*rand.Float64()*float64(pause))
}

// Asked returns the pause that resp, which may be nil, asks for (RFC 9110, section
// 10.2.3), or 0. A date is measured from the response's own Date, since the two
// clocks may disagree.
func (s *Schedule) Asked(resp *http.Response, now time.Time) time.Duration {
	if resp == nil {
		return 0
	}
	if s.RetryAfter != nil {
		if pause, ok := s.RetryAfter(resp); ok {
			return max(pause, 0)
		}
	}
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if pause, ok := parseDuration(resp.Header.Get(name), time.Millisecond); ok {
			return pause
		}
	}
	text := resp.Header.Get("Retry-After")
	if pause, ok := parseDuration(text, time.Second); ok {
		return pause
	}
	date, ok := wire.ParseDate(text)
	if !ok {
		return 0
	}
	if serverNow, ok := wire.ParseDate(resp.Header.Get("Date")); ok {
		now = serverNow
	}
	return max(date.Sub(now), 0)
}

// parseDuration reads a count of units, which may have a fraction. Huge values saturate.
func parseDuration(text string, unit time.Duration) (time.Duration, bool) {
	text = strings.TrimSpace(text)
	count, err := strconv.ParseFloat(text, 64)
	switch {
	case strings.TrimLeft(text, "0123456789.") != "" || errors.Is(err, strconv.ErrSyntax):
		return 0, false
	case count >= math.MaxInt64/float64(unit):
		return math.MaxInt64, true
	}
	return time.Duration(count * float64(unit)), true
}

// Declined reports whether resp, which may be nil, says that it should not be retried.
func Declined(resp *http.Response) bool {
	return resp != nil && strings.EqualFold(strings.TrimSpace(resp.Header.Get("X-Should-Retry")), "false")
}
