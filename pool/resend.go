package pool

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

// A request that the server did not process is sent again up to mostWithoutProgress times while the origin
// answers nothing else. After the first resend come up to mostPauses, which double from firstPause to
// longestPause. A server that serves a quota on each connection needs none, for mostUnpaused resends.
const (
	mostWithoutProgress = 6
	mostPauses          = 32
	mostUnpaused        = 256
	firstPause          = 10 * time.Millisecond
	longestPause        = 160 * time.Millisecond
)

// resends is the history of one request's moves to another connection.
type resends struct {
	total, sinceProgress, paused int
	last                         lease // on which it was last turned down
	died, misdirected            bool
}

// send tries connections until one answers, or a resend is not allowed.
func (t *Transport) send(r *conn.Request, need *demand) (*http.Response, error) {
	held, err := t.acquire(need, need.attempt != nil && need.attempt.Hedge, false)
	for history := (resends{}); err == nil; {
		c := held.conn
		need.probe = ""
		resp, failure := c.engine.RoundTrip(r, held.use)
		need.sent = need.sent || failure.Stage != conn.NotSent
		if failure.Err == nil {
			c.judge(resp.StatusCode)
			if !t.asksForResend(resp, r, need, c, &history) {
				t.checkSetAside(need, c, blames(resp.StatusCode))
				return resp, nil
			}
			_ = resp.Body.Close()
			if err := r.Replay.Rewind(need.ctx); err != nil {
				return nil, err
			}
			need.fellBack = need.fellBack || resp.StatusCode == http.StatusHTTPVersionNotSupported
			held, err = t.acquire(need, true, false)
			continue
		}
		var again, keptTurn bool
		if failure.Stage != conn.Final {
			again, keptTurn = t.prepareResend(r, need, held, failure, &history)
		}
		t.checkSetAside(need, c, !again)
		if !again {
			if keptTurn {
				t.giveUpTurn(c.pool)
			}
			if failure.Stage == conn.NotSent || failure.Stage == conn.NotProcessed {
				failure.Err = fault.MarkUnsent(failure.Err)
			}
			return nil, cmp.Or(context.Cause(need.ctx), failure.Err)
		}
		need.fellBack = need.fellBack || failure.NeedsHTTP1
		held, err = t.acquire(need, true, keptTurn)
	}
	return nil, err
}

// checkSetAside acts on an address that has been set aside, by this request or another.
func (t *Transport) checkSetAside(need *demand, c *pooledConn, failed bool) {
	if addresses := &c.dest.addresses; addresses.Troubled() {
		need.rerouted = failed && addresses.Rerouted(c.address)
		t.dialer.Refresh(need.ctx, need.target(addresses))
	}
}

// asksForResend reports whether resp says "not on this connection" or "not over this protocol" (RFC 9110,
// sections 15.5.20 and 15.6.6) to a request that can be sent again, and if so changes need to match.
func (t *Transport) asksForResend(resp *http.Response, r *conn.Request, need *demand, c *pooledConn, history *resends) bool {
	if resp.StatusCode != http.StatusMisdirectedRequest && resp.StatusCode != http.StatusHTTPVersionNotSupported {
		return false
	}
	_, inMemory := r.Replay.InMemory()
	replayable := inMemory || body.Replayable(r.Request)
	if resp.StatusCode == http.StatusHTTPVersionNotSupported {
		return resp.ProtoMajor > 1 && t.fallBackToHTTP1(need) && replayable
	}
	t.mu.Lock()
	defer t.unlock()
	t.retire(c, conn.Stale)
	t.dispatch(c.pool, time.Now())
	again := replayable && !history.misdirected
	history.misdirected, need.newerThan, need.avoid = true, t.serial, c.address
	return again
}

// prepareResend reports whether a request that failed short of a final stage goes to another
// connection. The slot that was kept for it is given up, unless it goes at once.
func (t *Transport) prepareResend(r *conn.Request, need *demand, held lease, failure conn.Failure, history *resends) (again, keptTurn bool) {
	var pause time.Duration
	allowed := true
	switch {
	case failure.NeedsHTTP1:
		allowed = t.fallBackToHTTP1(need) && (failure.Stage == conn.NotProcessed || layer.SafeToRepeat(r.Request))
	case failure.Stage == conn.NotAnswered:
		allowed = !history.died && held.use.Kept() && layer.SafeToRepeat(r.Request)
		t.mu.Lock()
		history.died, need.newerThan = true, t.serial
		t.mu.Unlock()
	case failure.Stage == conn.NotProcessed || !held.use.Kept():
		pause, allowed = t.countResend(held, history)
	}
	renew := failure.Stage != conn.NotSent && r.GetBody != nil && !r.Replay.Empty()
	keptTurn = allowed && pause == 0 && !renew && r.Replay.Unread()
	if !keptTurn {
		t.giveUpTurn(held.conn.pool)
	}
	if renew {
		again = allowed && r.Replay.Renew(need.ctx) == nil
	} else {
		again = allowed && r.Replay.Rewind(need.ctx) == nil
	}
	if again && pause > 0 {
		layer.Wait(need.ctx, nil, pause/2+rand.N(pause/2))
	}
	return again && need.ctx.Err() == nil, keptTurn
}

func (t *Transport) giveUpTurn(p *originPool) {
	t.mu.Lock()
	defer t.unlock()
	p.resending--
	t.dispatch(p, time.Now())
}

// countResend returns the pause before a request that was turned down on held is sent again.
// A connection that turns it down twice, while nothing is answered, takes no more.
func (t *Transport) countResend(held lease, h *resends) (pause time.Duration, allowed bool) {
	c := held.conn
	t.mu.Lock()
	defer t.unlock()
	since := cmp.Or(h.last, held)
	progress := since.conn.dest == c.dest && since.answered != c.dest.answered
	spent := c.state != serving
	if progress {
		h.sinceProgress = 0
	} else if h.last.conn == c {
		t.retire(c, conn.Stale)
		t.dispatch(c.pool, time.Now())
	}
	h.total, h.sinceProgress, h.last = h.total+1, h.sinceProgress+1, held
	metQuota := progress && spent && h.total <= mostUnpaused
	if h.total > 1 && !metQuota {
		pause = min(firstPause<<h.paused, longestPause)
		h.paused++
	}
	return pause, h.sinceProgress <= mostWithoutProgress && h.paused < mostPauses
}
