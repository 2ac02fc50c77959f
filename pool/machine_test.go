package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// machine drives a pool through random steps, one at a time, and checks its rules after each.
type machine struct {
	t       *testing.T
	random  *rand.Rand
	pool    *Transport
	sockets map[string]*testorigin.Dialer // by address

	mu    sync.Mutex
	dials []chan error // under way
	calls []*call      // in the order they began
}

type call struct {
	host    string
	cancel  context.CancelFunc
	finish  chan struct{}  // lets the server end the body
	resp    *http.Response // set when RoundTrip has returned
	settled bool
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
			steps := []func(){m.acquire, m.acquire, m.acquire, m.endDial, m.endDial, m.release, m.release, m.cancel, m.passTime}
			for range 120 {
				if m.random.IntN(30) == 0 {
					m.pool.CloseIdleConnections()
					testorigin.Equal(t, "idle after CloseIdleConnections", m.pool.Stats().Idle, 0)
				} else {
					steps[m.random.IntN(len(steps))]()
				}
				synctest.Wait()
				m.check()
			}
		})
	}
}

func newMachine(t *testing.T, seed uint64) *machine {
	m := &machine{t: t, random: rand.New(rand.NewPCG(seed, 0)), sockets: map[string]*testorigin.Dialer{}}
	base := testorigin.InMemory(t, m.serve, func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 2} })
	if seed%3 == 0 {
		testorigin.SpeakHTTP2(base)
	}
	connect := base.DialContext
	for _, address := range []string{"h0:80", "h1:80"} {
		m.sockets[address] = &testorigin.Dialer{Next: func(ctx context.Context, network, address string) (net.Conn, error) {
			if err := m.awaitTurn(ctx); err != nil {
				return nil, err
			}
			return connect(ctx, network, address)
		}}
	}
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return m.sockets[address].DialContext(ctx, network, address)
	}
	m.pool = From(base)
	m.pool.MaxConnections, m.pool.MaxIdle = 1+m.random.IntN(3), 1+m.random.IntN(3)
	m.pool.Lifetime, m.pool.Logger = time.Duration(m.random.IntN(2))*time.Minute, slog.New(slog.DiscardHandler)
	m.pool.rescue = rescue{last: time.Now(), gap: 1000 * time.Hour} // No body is dropped here, and collections are slow.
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
	testorigin.Flush(w, c.host)
	select {
	case <-c.finish:
	case <-r.Context().Done():
	}
}

func (m *machine) acquire() {
	ctx, cancel := context.WithCancel(context.Background())
	c := &call{host: fmt.Sprint("h", m.random.IntN(2)), cancel: cancel, finish: make(chan struct{})}
	req := testorigin.Get(ctx, fmt.Sprintf("http://%s?%d", c.host, len(m.calls)))
	req.Close = m.random.IntN(10) == 0
	m.mu.Lock()
	m.calls = append(m.calls, c)
	m.mu.Unlock()
	go func() {
		c.resp, _ = m.pool.RoundTrip(req)
		c.settled = true
	}()
}

func (m *machine) pick(wanted func(*call) bool) *call {
	some := slices.DeleteFunc(slices.Clone(m.calls), func(c *call) bool { return !wanted(c) })
	if len(some) == 0 {
		return nil
	}
	return some[m.random.IntN(len(some))]
}

func (m *machine) endDial() {
	if len(m.dials) == 0 {
		return
	}
	i := m.random.IntN(len(m.dials))
	outcome := m.dials[i]
	if m.dials = slices.Delete(m.dials, i, i+1); m.random.IntN(4) == 0 {
		outcome <- errors.New("refused")
	} else {
		outcome <- nil
	}
}

func (m *machine) release() {
	c := m.pick(func(c *call) bool { return c.resp != nil })
	if c == nil {
		return
	}
	if m.random.IntN(4) > 0 {
		close(c.finish)
		testorigin.Want(m.t, 200, c.host)(c.resp, nil)
	}
	_ = c.resp.Body.Close()
	c.resp = nil
}

func (m *machine) cancel() {
	if c := m.pick(func(c *call) bool { return !c.settled || c.resp != nil }); c != nil {
		c.cancel()
		synctest.Wait()
		testorigin.Equal(m.t, "a canceled request has returned", c.settled, true)
		if c.resp != nil {
			_ = c.resp.Body.Close()
			c.resp = nil
		}
	}
}

func (m *machine) passTime() { time.Sleep(time.Duration(m.random.IntN(20_000)) * time.Millisecond) }

func (m *machine) check() {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	require := func(rule string, holds bool) {
		if !holds {
			m.t.Fatalf("broken: %s; %+v", rule, p.total)
		}
	}
	var sum Stats
	var waiters, users, unsettled, holding int
	for _, s := range p.sites {
		sockets := m.sockets[s.origin.Host+":80"]
		require("sockets never pass the limit", sockets.Peak() <= p.MaxConnections)
		require("each slot is a socket", sockets.Open() == s.slots() && s.conns.len == s.stats.Open && s.closing == 0)
		require("empty origins are forgotten", s.slots() > 0)
		require("nobody waits below the limit", s.queue.len == 0 || s.slots() == p.MaxConnections)
		require("nobody waits beside an idle connection", s.queue.len+s.dialing.len == 0 || s.stats.Idle == 0)
		require("a queue is watched", s.queue.len == 0 || s.watch.timer != nil)
		for n := s.conns.front; n != nil; n = n.next {
			c := n.item
			require("HTTP/1.1 has one user at most", c.http2 != nil || c.users <= 1)
			require("idle means no user", (c.users == 0) == (c.inIdle.in != nil))
			require("no idle connection is too old", c.users > 0 || p.usable(c, time.Now().Add(-time.Millisecond)))
			users += c.users
		}
		// Those who still stand in the queue are the newest unsettled calls, in order.
		next := s.queue.back
		for i := len(m.calls) - 1; next != nil; i-- {
			if c := m.calls[i]; c.host == s.origin.Host && (!c.settled || c.resp != nil) {
				require("waiters are served in order", next.item.req.URL.RawQuery == fmt.Sprint(i))
				next = next.prev
			}
		}
		waiters += s.queue.len + s.dialing.len
		sum.Open, sum.Idle, sum.Dialing, sum.Waiting = sum.Open+s.stats.Open, sum.Idle+s.stats.Idle, sum.Dialing+s.stats.Dialing, sum.Waiting+s.queue.len
	}
	for _, c := range m.calls {
		if !c.settled {
			unsettled++
		} else if c.resp != nil {
			holding++
		}
	}
	require("each open body is one user", users == holding)
	require("each unanswered request is one waiter", waiters == unsettled)
	require("the totals add up", sum == Stats{Open: p.total.Open, Idle: p.total.Idle, Dialing: p.total.Dialing, Waiting: p.total.Waiting})
	require("MaxIdle holds", p.idle.len == sum.Idle && sum.Idle <= p.MaxIdle)
}

func (m *machine) windDown() {
	for _, c := range m.calls {
		c.cancel()
	}
	synctest.Wait()
	m.pool.CloseIdleConnections()
	synctest.Wait()
	for _, c := range m.calls {
		if c.resp != nil {
			_ = c.resp.Body.Close()
		}
	}
	testorigin.Equal(m.t, "origins and sockets at the end", len(m.pool.OriginStats())+m.sockets["h0:80"].Open()+m.sockets["h1:80"].Open(), 0)
}

func TestCollectionsBackOffToOnceAMinuteUntilOneFindsALeak(t *testing.T) {
	var r rescue
	var ran []int
	start := time.Now()
	for second := range 200 {
		if r.due(start.Add(time.Duration(second) * time.Second)) {
			ran = append(ran, second)
		}
		if second == 190 {
			r.succeeded()
		}
	}
	testorigin.Equal(t, "seconds", ran, []int{0, 2, 6, 14, 30, 62, 122, 182, 191, 193, 197})
}
