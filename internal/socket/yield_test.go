package socket

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

func TestASlowYieldStopsTheOthersForAMultipleOfItsLength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for took, pause := range map[time.Duration]time.Duration{10 * time.Millisecond: 320 * time.Millisecond, time.Hour: time.Minute} {
			var p pacer
			p.note(took, false)
			time.Sleep(pause - time.Nanosecond)
			testorigin.Equal(t, "skipped before the end", p.skip(), true)
			time.Sleep(time.Nanosecond)
			testorigin.Equal(t, "skipped at the end", p.skip(), false)
		}
	})
}

func TestYieldsAreSkippedWhileTheyBringNoCompany(t *testing.T) {
	var p pacer
	yieldsIn := func(requests int, took time.Duration, inVain bool) (yields int) {
		for range requests {
			if !p.skip() {
				yields++
				p.note(took, inVain)
			}
		}
		return yields
	}
	testorigin.Equal(t, "useful", yieldsIn(1000, slowYield, false), 1000)
	yieldsIn(1000, 0, true)
	testorigin.Equal(t, "in vain", yieldsIn(4*(longestRest+1), 0, true), 4)
	yieldsIn(longestRest, 0, false)
	testorigin.Equal(t, "useful again", yieldsIn(1000, 0, false), 1000)
}
