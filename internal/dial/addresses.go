package dial

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// An address is set aside for shortestPenalty, doubling up to longestPenalty.
	shortestPenalty = time.Second
	longestPenalty  = 30 * time.Second
	// listLifetime is how long dials may steer by one look-up.
	listLifetime = 10 * time.Second
	// resolveEvery is the least time between two look-ups that no dial needs.
	resolveEvery = time.Second
	// An address that has left the name is forgotten after forgetAfter, or when mostSetAside are remembered.
	forgetAfter  = 10 * time.Minute
	mostSetAside = 64
)

// Addresses is what is known of one name's addresses, each as "ip:port". It is safe for
// concurrent use. Until a dial has shown that the dialer resolves the name, it stays empty.
type Addresses struct {
	// OnSetAside is called, with no lock held, when an address is set aside.
	OnSetAside func()

	troubled atomic.Bool // aside has an entry; spares healthy traffic the lock

	mu           sync.Mutex
	resolved     []string // in the resolver's order
	resolvedAt   time.Time
	wantsRefresh bool // an address has failed since refreshedAt
	refreshedAt  time.Time
	nameOnly     bool // the dialer has refused a literal address
	aside        map[string]*penalty
}

// penalty stays with an address until it gives a good answer.
type penalty struct {
	length  time.Duration
	until   time.Time
	probing bool
}

// Troubled reports whether there is a failure to remember.
func (a *Addresses) Troubled() bool { return a.troubled.Load() }

// Admit reports whether a request may use a connection to address, when it would rather
// not use avoid. If the address's time aside is up, that request becomes its probe.
func (a *Addresses) Admit(address, avoid string, now time.Time) bool {
	if !a.troubled.Load() && address != avoid {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if address != avoid && a.available(address, now) {
		a.claim(address, now)
		return true
	}
	return a.first(now, address, avoid) == ""
}

// Probe returns an address whose time aside is up and that comes before any healthy one, or "". The caller is to try it.
func (a *Addresses) Probe(now time.Time) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, address := range a.resolved[:max(a.firstHealthy(), 0)] {
		if a.available(address, now) {
			a.claim(address, now)
			return address
		}
	}
	return ""
}

// Suspect reports whether address has failed since its last good answer, while another has not.
func (a *Addresses) Suspect(address string) bool {
	if !a.troubled.Load() {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.aside[address] != nil && a.firstHealthy() >= 0
}

// firstHealthy returns the index of the first address that can be dialed and has no penalty, or -1.
func (a *Addresses) firstHealthy() int {
	return slices.IndexFunc(a.resolved, func(address string) bool { return !a.nameOnly && a.aside[address] == nil })
}

// Answered takes address back.
func (a *Addresses) Answered(address string) {
	if a.troubled.Load() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.aside, address)
		a.troubled.Store(len(a.aside) > 0)
	}
}

// Rerouted reports whether address is set aside, and requests go to another that is not.
func (a *Addresses) Rerouted(address string) bool {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.available(address, now) && a.first(now, address) != ""
}

// WorthKeeping reports whether there is anything to remember once the last connection has closed.
func (a *Addresses) WorthKeeping() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.aside) > 0 || len(a.resolved) > 1
}

// SetAside records a failure, after which the name is worth looking up again; see [Dialer.Refresh].
func (a *Addresses) SetAside(address string) { a.setAside(address, true) }

// setAside counts the failures of requests that were under way together once.
func (a *Addresses) setAside(address string, refresh bool) {
	now := time.Now()
	a.mu.Lock()
	a.wantsRefresh = a.wantsRefresh || refresh
	p := a.aside[address]
	if p == nil && len(a.resolved) > 0 {
		if a.aside == nil {
			a.aside = map[string]*penalty{}
		}
		p = new(penalty)
		a.aside[address] = p
		a.troubled.Store(true)
	}
	extends := p != nil && (p.probing || !now.Before(p.until))
	if extends {
		p.length = min(max(2*p.length, shortestPenalty), longestPenalty)
		p.until, p.probing = now.Add(p.length), false
	}
	a.mu.Unlock()
	if extends {
		a.OnSetAside()
	}
}

// available reports whether address is not set aside. One that failed and has left the name stays so.
func (a *Addresses) available(address string, now time.Time) bool {
	p := a.aside[address]
	return p == nil || !now.Before(p.until) && slices.Contains(a.resolved, address)
}

// claim keeps other requests away while one probes an address whose time is up.
func (a *Addresses) claim(address string, now time.Time) {
	if p := a.aside[address]; p != nil {
		p.until, p.probing = now.Add(p.length), true
	}
}

// first returns the first address that can be dialed and is neither set aside nor excluded, or "".
func (a *Addresses) first(now time.Time, excluded ...string) string {
	for _, address := range a.resolved {
		if !a.nameOnly && a.available(address, now) && !slices.Contains(excluded, address) {
			return address
		}
	}
	return ""
}

// steers reports whether a dial must choose its address itself, and whether the list is recent enough for that.
func (a *Addresses) steers(avoid string) (steers, fresh bool) {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	troubled := slices.ContainsFunc(a.resolved, func(address string) bool { return address == avoid || a.aside[address] != nil })
	return troubled && a.first(now, avoid) != "", now.Sub(a.resolvedAt) < listLifetime
}

func (a *Addresses) lists(address string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.resolved, address)
}

// next returns the address to try after those given, or "". With lastResort it may be one that is set aside.
func (a *Addresses) next(tried []string, avoid string, lastResort bool) string {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if address := a.first(now, append([]string{avoid}, tried...)...); address != "" {
		a.claim(address, now)
		return address
	}
	for _, address := range a.resolved {
		if lastResort && !a.nameOnly && !slices.Contains(tried, address) {
			return address
		}
	}
	return ""
}

func (a *Addresses) setResolved(addresses []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.resolved, a.resolvedAt = addresses, time.Now()
	maps.DeleteFunc(a.aside, func(address string, p *penalty) bool {
		return !slices.Contains(addresses, address) && (len(a.aside) >= mostSetAside || a.resolvedAt.Sub(p.until) > forgetAfter)
	})
	a.troubled.Store(len(a.aside) > 0)
}

func (a *Addresses) useNameOnly() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.nameOnly = true
}

// claimRefresh reports whether a failure calls for [Dialer.Refresh], and if so counts that as done.
func (a *Addresses) claimRefresh() bool {
	now := time.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.aside) == 0 || a.nameOnly || !a.wantsRefresh || now.Sub(a.refreshedAt) < resolveEvery {
		return false
	}
	a.refreshedAt, a.wantsRefresh = now, false
	return true
}
