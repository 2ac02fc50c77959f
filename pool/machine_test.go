package pool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

const machineStreams = 2

var machineHosts = []string{"h0", "h1"}

// machine drives a pool through random steps, one at a time, and checks its rules after each.
type machine struct {
	t       *testing.T
	random  *rand.Rand
	http2   bool
	pool    *pool.Transport
	sockets map[string]*Dialer // by address

	mu    sync.Mutex
	dials []chan error // under way
	calls []*call      // in the order they began
	used  map[net.Conn]*history
}

type history struct {
	made         time.Time
	askedToClose bool
}

type call struct {
	host     string
	cancel   context.CancelFunc
	finish   chan struct{}  // lets the server end the body
	resp     *http.Response // from RoundTrip's return until it is closed
	returned bool
	conn     net.Conn
}

func TestThePoolKeepsItsRulesThroughRandomSteps(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			m := newMachine(t, seed)
			defer m.windDown()
			steps := []func(){m.begin, m.begin, m.begin, m.endDial, m.endDial, m.finish, m.finish, m.cancel, m.passTime}
			for range 120 {
				if m.random.IntN(30) == 0 {
					m.pool.CloseIdleConnections()
					Equal(t, "idle after CloseIdleConnections", m.pool.Stats().Idle, 0)
				} else {
					steps[m.random.IntN(len(steps))]()
				}
				synctest.Wait()
				m.check()
			}
			m.serveEveryone()
		})
	}
}

func newMachine(t *testing.T, seed uint64) *machine {
	m := &machine{t: t, random: rand.New(rand.NewPCG(seed, 0)), http2: seed%3 == 0, sockets: map[string]*Dialer{}, used: map[net.Conn]*history{}}
	base := InMemory(t, m.serve, func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: machineStreams} })
	if m.http2 {
		SpeakHTTP2(base)
	}
	connect := base.DialContext
	for _, host := range machineHosts {
		m.sockets[host+":80"] = &Dialer{Next: func(ctx context.Context, network, address string) (net.Conn, error) {
			if err := m.awaitTurn(ctx); err != nil {
				return nil, err
			}
			return connect(ctx, network, address)
		}}
	}
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return m.sockets[address].DialContext(ctx, network, address)
	}
	m.pool = pool.From(base)
	m.pool.MaxConnections, m.pool.MaxIdle = 1+m.random.IntN(3), 1+m.random.IntN(3)
	m.pool.Lifetime = time.Duration(m.random.IntN(2)) * time.Minute
	logTo(m.pool)
	return m
}

func (m *machine) awaitTurn(ctx context.Context) error {
	outcome := make(chan error, 1)
	m.mu.Lock()
	m.dials = append(m.dials, outcome)
	m.mu.Unlock()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *machine) serve(w http.ResponseWriter, r *http.Request) {
	var index int
	_, _ = fmt.Sscan(r.URL.RawQuery, &index)
	m.mu.Lock()
	c := m.calls[index]
	m.mu.Unlock()
	Flush(w, c.host)
	select {
	case <-c.finish:
	case <-r.Context().Done():
	}
}

func (m *machine) begin() {
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{host: machineHosts[m.random.IntN(len(machineHosts))], cancel: cancel, finish: make(chan struct{})}
	closes := m.random.IntN(10) == 0
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		m.mu.Lock()
		defer m.mu.Unlock()
		c.conn = info.Conn
		if m.used[c.conn] == nil {
			m.used[c.conn] = &history{made: time.Now().Add(-info.IdleTime)}
		} else if m.used[c.conn].askedToClose && !m.http2 || m.tooOld(c.conn) || info.IdleTime >= m.pool.IdleTimeout {
			m.t.Errorf("a connection was used again, after %v idle: %+v", info.IdleTime, m.used[c.conn])
		}
		m.used[c.conn].askedToClose = m.used[c.conn].askedToClose || closes
	}})
	req := Get(ctx, fmt.Sprintf("http://%s?%d", c.host, len(m.calls)))
	req.Close = closes
	m.mu.Lock()
	m.calls = append(m.calls, c)
	m.mu.Unlock()
	go func() {
		resp, _ := m.pool.RoundTrip(req)
		m.mu.Lock()
		defer m.mu.Unlock()
		c.resp, c.returned = resp, true
	}()
}

func (m *machine) tooOld(c net.Conn) bool {
	return m.pool.Lifetime > 0 && time.Since(m.used[c].made) >= m.pool.Lifetime
}

func (c *call) waits() bool { return !c.returned }

func (c *call) holds() bool { return c.resp != nil }

func (c *call) close() {
	if c.holds() {
		_ = c.resp.Body.Close()
		c.resp = nil
	}
}

func (m *machine) callsThat(wanted func(*call) bool) []*call {
	return slices.DeleteFunc(slices.Clone(m.calls), func(c *call) bool { return !wanted(c) })
}

func (m *machine) pick(wanted func(*call) bool) *call {
	some := m.callsThat(wanted)
	if len(some) == 0 {
		return nil
	}
	return some[m.random.IntN(len(some))]
}

func (m *machine) endDial() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.dials) == 0 {
		return
	}
	i := m.random.IntN(len(m.dials))
	outcome := m.dials[i]
	m.dials = slices.Delete(m.dials, i, i+1)
	if m.random.IntN(4) == 0 {
		outcome <- errors.New("refused")
	} else {
		outcome <- nil
	}
}

func (m *machine) finish() {
	c := m.pick((*call).holds)
	if c == nil {
		return
	}
	if m.random.IntN(4) > 0 {
		close(c.finish)
		Want(m.t, 200, c.host)(c.resp, nil)
	}
	c.close()
}

func (m *machine) cancel() {
	if c := m.pick(func(c *call) bool { return c.waits() || c.holds() }); c != nil {
		c.cancel()
		synctest.Wait()
		Equal(m.t, "a canceled request has returned", c.returned, true)
		c.close()
	}
}

func (m *machine) passTime() { time.Sleep(time.Duration(m.random.IntN(20_000)) * time.Millisecond) }

func (m *machine) check() {
	m.mu.Lock()
	defer m.mu.Unlock()
	total, byOrigin := m.pool.Stats(), m.pool.OriginStats()
	var sum pool.Stats
	for _, host := range machineHosts {
		s, known := byOrigin["http://"+host+":80"]
		m.checkOrigin(host, s)
		m.require("empty origins are forgotten", known == (s.Open+s.Dialing+s.Waiting > 0))
		sum.Open, sum.Idle, sum.Dialing, sum.Waiting = sum.Open+s.Open, sum.Idle+s.Idle, sum.Dialing+s.Dialing, sum.Waiting+s.Waiting
	}
	m.require("the totals add up", sum == pool.Stats{Open: total.Open, Idle: total.Idle, Dialing: total.Dialing, Waiting: total.Waiting})
	m.require("MaxIdle holds", total.Idle <= m.pool.MaxIdle)
}

func (m *machine) checkOrigin(host string, s pool.Stats) {
	sockets, limit := m.sockets[host+":80"], m.pool.MaxConnections
	waiting := m.callsThat(func(c *call) bool { return c.host == host && c.waits() })
	users := map[net.Conn]int{}
	for _, c := range m.callsThat(func(c *call) bool { return c.host == host && c.holds() }) {
		users[c.conn]++
		m.require("no connection has too many users", users[c.conn] == 1 || m.http2 && users[c.conn] <= machineStreams)
	}
	draining := 0
	for c := range users {
		if m.http2 && (m.used[c].askedToClose || m.tooOld(c)) {
			draining++
		}
	}
	m.require("only draining sockets pass the limit", sockets.Open()-draining <= limit && (m.http2 || sockets.Peak() <= limit))
	m.require("each slot is a socket", sockets.Open() == s.Open+s.Dialing)
	m.require("idle means no user", s.Open-s.Idle == len(users))
	m.require("nobody stands below the limit", s.Waiting == 0 || s.Open+s.Dialing >= limit)
	m.require("nobody waits beside an idle connection", len(waiting) == 0 || s.Idle == 0)
	m.require("whoever waits stands at the limit or has a dial", s.Waiting <= len(waiting) && (s.Waiting == len(waiting) || s.Dialing > 0))
	if !m.http2 {
		m.require("a dial is for one request", len(waiting)-s.Waiting <= s.Dialing)
		live := m.callsThat(func(c *call) bool { return c.host == host && (c.waits() || c.holds()) })
		m.require("those who stand at the limit came last", !slices.ContainsFunc(live[len(live)-s.Waiting:], (*call).holds))
	}
}

func (m *machine) require(rule string, holds bool) {
	if !holds {
		m.t.Fatalf("broken: %s; limit %d, HTTP/2 %t, %+v", rule, m.pool.MaxConnections, m.http2, m.pool.OriginStats())
	}
}

// serveEveryone shows that no waiter was forgotten: dials and responses that end are enough to serve them all.
func (m *machine) serveEveryone() {
	for len(m.callsThat((*call).waits)) > 0 {
		m.require("a waiter has something to wait for", len(m.dials)+len(m.callsThat((*call).holds)) > 0)
		m.endDial()
		synctest.Wait()
		m.finish()
		synctest.Wait()
		m.check()
	}
}

func (m *machine) windDown() {
	for _, c := range m.calls {
		c.cancel()
	}
	synctest.Wait()
	m.pool.CloseIdleConnections()
	synctest.Wait()
	for _, c := range m.calls {
		c.close()
	}
	Equal(m.t, "origins and sockets at the end", len(m.pool.OriginStats())+m.sockets["h0:80"].Open()+m.sockets["h1:80"].Open(), 0)
}
