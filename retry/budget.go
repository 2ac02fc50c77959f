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
	// One request's retries, up to maxRefill, come back in each refillPeriod,
	// so that a client with little traffic never runs out.
	refillPeriod = 8 * time.Second
	maxRefill    = 10
	// maxOrigins bounds the memory. Past it, the origins that have spent least are forgotten.
	maxOrigins = 1024
)

// budget keeps an outage from becoming a stampede. It records only origins that
// have spent some of it, so healthy traffic costs one atomic load.
type budget struct {
	tracked atomic.Int32 // len(origins)
	mu      sync.Mutex
	origins map[origin.Origin]usage
}

type usage struct {
	spent float64
	asOf  time.Time
}

// at returns what has not come back yet, when refill retries come back in each period.
func (used usage) at(now time.Time, refill int) float64 {
	return max(used.spent-float64(refill)*max(now.Sub(used.asOf), 0).Seconds()/refillPeriod.Seconds(), 0)
}

// spend takes one retry from the budget of u's origin, if that leaves at least reserve.
func (b *budget) spend(u *url.URL, maxRetries int, reserve float64, now time.Time) bool {
	key, refill := origin.Of(u).Clone(), min(maxRetries, maxRefill)
	b.mu.Lock()
	defer b.mu.Unlock()
	old, known := b.origins[key]
	spent := old.at(now, refill) + 1
	if spent > budgetSize-reserve {
		return false
	}
	if b.origins == nil {
		b.origins = map[origin.Origin]usage{}
	}
	if !known && len(b.origins) >= maxOrigins {
		b.evictOne(now, refill)
	}
	b.origins[key] = usage{spent, now}
	b.tracked.Store(int32(len(b.origins)))
	return true
}

// evictOne forgets the origin that has spent least, of a random sample.
func (b *budget) evictOne(now time.Time, refill int) {
	sample, least := 8, float64(budgetSize+1)
	var chosen origin.Origin
	for key, used := range b.origins {
		if spent := used.at(now, refill); spent < least {
			chosen, least = key, spent
		}
		sample--
		if sample == 0 {
			break
		}
	}
	delete(b.origins, chosen)
}

// earn credits u's origin with an answer that needed no retry.
func (b *budget) earn(u *url.URL) {
	if b.tracked.Load() == 0 {
		return
	}
	key := origin.Of(u)
	b.mu.Lock()
	defer b.mu.Unlock()
	used, known := b.origins[key]
	used.spent -= earnedPerAnswer
	if used.spent > 0 {
		b.origins[key.Clone()] = used
	} else if known {
		delete(b.origins, key)
		b.tracked.Store(int32(len(b.origins)))
	}
}
