package pool

import (
	"net/http"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/origin"
)

// mostRemembered bounds the destinations that are kept without a connection.
const mostRemembered = 1024

// route tells apart the connections to one origin that cannot stand in for each other.
type route struct {
	proxy          origin.Origin
	user, password string // the proxy's
	http1Only      bool
}

// destination is what the pool has learned about reaching one origin by one route.
type destination struct {
	destinationKey
	addresses dial.Addresses
	limit     int    // how many requests its last connection could carry at once
	answered  uint64 // exchanges that have ended well

	conns  int
	unused node[destination]
}

type destinationKey struct {
	origin origin.Origin
	route  route
}

// destinations keeps those that have connections, and the latest others that have something to tell.
type destinations struct {
	byKey  map[destinationKey]*destination
	unused list[destination]
}

// destinationFor counts one more connection, until [destinations.release].
func (t *Transport) destinationFor(p *originPool, need *demand) *destination {
	all, key := &t.destinations, destinationKey{p.origin, need.route}
	d := all.byKey[key]
	if d == nil {
		d = &destination{destinationKey: key, limit: t.dialer.LikelyLimit(need.target(nil))}
		d.unused.item = d
		d.addresses.OnSetAside = func() { t.countSetAside(key.origin) }
		if all.byKey == nil {
			all.byKey = map[destinationKey]*destination{}
		}
		all.byKey[key] = d
	}
	d.conns++
	d.unused.leave()
	return d
}

func (all *destinations) release(d *destination) {
	d.conns--
	if d.conns > 0 {
		return
	}
	if d.limit > 1 || d.addresses.WorthKeeping() {
		all.unused.pushBack(&d.unused)
		if all.unused.len <= mostRemembered {
			return
		}
		d = all.unused.front.item
		d.unused.leave()
	}
	delete(all.byKey, d.destinationKey)
	if len(all.byKey) == 0 {
		all.byKey = nil // A map never shrinks.
	}
}

func (t *Transport) countSetAside(o origin.Origin) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total.SetAside++
	if p := t.origins[o]; p != nil {
		p.stats.SetAside++
	}
}

// blame sets c's address aside. Call it without the lock.
func (c *pooledConn) blame() { c.dest.addresses.SetAside(c.address) }

// judge acts on the status that c's address has answered with.
func (c *pooledConn) judge(status int) {
	switch status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		c.blame()
	default:
		c.dest.addresses.Answered(c.address)
	}
}

// dropIdleLike closes the connections to dead's address that have been idle at least as long: a middlebox forgets them together.
func (t *Transport) dropIdleLike(dead *pooledConn) {
	for n := dead.pool.ready.front; n != nil; {
		c := n.item
		n = n.next
		if c != dead && c.users == 0 && c.dest == dead.dest && c.address == dead.address && !c.age.LastUsed.After(dead.age.LastUsed) {
			t.retire(c, conn.Stale)
		}
	}
}
