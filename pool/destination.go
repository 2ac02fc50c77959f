package pool

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// mostRemembered bounds the destinations that are kept without a connection.
const mostRemembered = 1024

// fallbackTime is how long an origin that has asked for HTTP/1.1 gets it.
const fallbackTime = 5 * time.Minute

// route tells apart the connections to one origin that cannot stand in for each other.
type route struct {
	proxy     string // with its credentials
	http1Only bool
}

// destination is what the pool has learned about reaching one origin by one route.
type destination struct {
	destinationKey
	addresses dial.Addresses
	limit     int    // how many requests its last connection could carry at once
	guess     int    // limit, before there was one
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
		d = &destination{destinationKey: key, guess: t.dialer.LikelyLimit(need.target(nil))}
		d.limit = d.guess
		d.unused.item = d
		d.addresses.OnSetAside = func() { t.countSetAside(d.origin) }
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
	if d.limit != d.guess || d.addresses.WorthKeeping() {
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
	if blames(status) {
		c.blame()
	} else if !c.died.Load() { // Its end may have been seen before its head.
		c.dest.addresses.Answered(c.address)
	}
}

func blames(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

// steer applies to a new request what is known of its origin.
func (t *Transport) steer(p *originPool, need *demand, now time.Time) {
	if until, known := t.needHTTP1[p.origin]; known && now.After(until) {
		delete(t.needHTTP1, p.origin)
	} else if known && need.req.Header["Te"] == nil { // gRPC asks for trailers, and cannot do without HTTP/2.
		need.fellBack, need.route.http1Only = !need.route.http1Only, true
	}
	if p.ready.back == nil {
		return
	}
	// Kept connections would otherwise never lead back to an address that was set aside.
	if d := p.ready.back.item.dest; d.addresses.Troubled() && d.route == need.route && layer.SafeToRepeat(need.req) && body.Replayable(need.req) {
		need.probe = d.addresses.Probe(now)
	}
}

// fallBackToHTTP1 moves need, and for a while its origin's other requests, to HTTP/1.1 if the base allows that.
func (t *Transport) fallBackToHTTP1(need *demand) bool {
	if need.route.http1Only || t.base.Protocols != nil && !t.base.Protocols.HTTP1() {
		return false
	}
	need.route.http1Only = true
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.needHTTP1 == nil || len(t.needHTTP1) >= mostRemembered {
		t.needHTTP1 = map[origin.Origin]time.Time{}
	}
	t.needHTTP1[need.origin.Clone()] = time.Now().Add(fallbackTime)
	return true
}

// judgeFallback takes an origin back to HTTP/2 if HTTP/1.1 has fared no better. resp is nil after a failure.
func (t *Transport) judgeFallback(need *demand, resp *http.Response) {
	if need.ctx.Err() == nil && (resp == nil || resp.StatusCode == http.StatusHTTPVersionNotSupported) {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.needHTTP1, need.origin)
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
