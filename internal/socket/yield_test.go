package socket

import (
	"testing"
	"time"

	"github.com/steady/steady/internal/testorigin"
)

func TestYieldsAreSkippedWhileTheyDoNotPayAndComeBackWhenTheyDo(t *testing.T) {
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
	testorigin.Equal(t, "slow", yieldsIn(4*(longestRest+1), slowYield+1, false), 4)
	yieldsIn(1000, 0, true)
	testorigin.Equal(t, "in vain", yieldsIn(4*(longestRest+1), 0, true), 4)
	yieldsIn(longestRest, 0, false)
	testorigin.Equal(t, "useful again", yieldsIn(1000, 0, false), 1000)
}
