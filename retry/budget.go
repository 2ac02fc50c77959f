package retry

import (
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/origin"
)

const (
	// budgetSize is the retries that an origin can have in one burst.
	budgetSize = 50
	// hedgeReserve is what a hedge must leave in the budget, so that hedges never starve real retries.
	hedgeReserve = budgetSize / 2
	// earnedPerAnswer keeps retries under a fifth of the load, however long the trouble lasts.
	earnedPerAnswer = 0.2
	// One request's retries, up to mostRefilled, come back in each refillPeriod,
	// so that a client with little traffic never runs out.
	refillPeriod = 8 * time.Second
	mostRefilled = 10
	// mostDebtors bounds the memory. Past it, the lightest debts are forgiven.
	mostDebtors = 1024
)

// budget keeps an outage from becoming a stampede. It records only origins that
// are in debt, so healthy traffic costs one atomic load.
type budget struct {
	debtors atomic.Int32 // len(debts)
	mu      sync.Mutex
	debts   map[origin.Origin]debt
}

type debt struct {
	owed float64
	asOf time.Time
}

// at returns what is still owed, when refill retries come back in each period.
func (d debt) at(now time.Time, refill int) float64 {
	return max(d.owed-float64(refill)*max(now.Sub(d.asOf), 0).Seconds()/refillPeriod.Seconds(), 0)
}

// spend takes one retry from the budget of u's origin, if that leaves at least reserve.
func (b *budget) spend(u *url.URL, maxRetries int, reserve float64, now time.Time) bool {
	key, refill := origin.Of(u).Clone(), min(maxRetries, mostRefilled)
	b.mu.Lock()
	defer b.mu.Unlock()
	old, known := b.debts[key]
	owed := old.at(now, refill) + 1
	if owed > budgetSize-reserve {
		return false
	}
	if b.debts == nil {
		b.debts = map[origin.Origin]debt{}
	}
	if !known && len(b.debts) >= mostDebtors {
		b.forgiveOne(now, refill)
	}
	b.debts[key] = debt{owed, now}
	b.debtors.Store(int32(len(b.debts)))
	return true
}

// forgiveOne drops the lightest debt in a random sample.
func (b *budget) forgiveOne(now time.Time, refill int) {
	sample, lightest := 8, float64(budgetSize+1)
	var chosen origin.Origin
	for key, d := range b.debts {
		if owed := d.at(now, refill); owed < lightest {
			chosen, lightest = key, owed
		}
		sample--
		if sample == 0 {
			break
		}
	}
	delete(b.debts, chosen)
}

// earn credits u's origin with an answer that needed no retry.
func (b *budget) earn(u *url.URL) {
	if b.debtors.Load() == 0 {
		return
	}
	key := origin.Of(u)
	b.mu.Lock()
	defer b.mu.Unlock()
	d, known := b.debts[key]
	d.owed -= earnedPerAnswer
	if d.owed > 0 {
		b.debts[key.Clone()] = d
	} else if known {
		delete(b.debts, key)
		b.debtors.Store(int32(len(b.debts)))
	}
}
