package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

func TestAtMostSixConnectionsToAnOriginAndTheRestWait(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		release := make(chan struct{})
		server := Start(t, proto, func(http.ResponseWriter, *http.Request) { <-release }, oneStream)
		p, dialer := withDefaults(t, Base()), new(Dialer)
		p.Base.DialContext = dialer.DialContext
		var calls []<-chan error
		for range 20 {
			calls = append(calls, start(p, Get(t.Context(), server.URL)))
		}
		Eventually(t, "6 are served and 14 wait", func() bool { return server.Requests() == 6 && p.Stats().Waiting == 14 })
		getOK(t, p, Start(t, proto, Say("ok")).URL) // Another origin has a limit of its own.
		close(release)
		for _, done := range calls {
			WantIs(t, <-done, nil)
		}
		Equal(t, "sockets at once", dialer.Peak(), 7)
		wantAtLeast(t, "waits", p.Stats().Waits, 14)
		if proto != HTTP2 { // There, a request whose new connection looked needless may wait too.
			Equal(t, "waits", p.Stats().Waits, 14)
		}
	})
}

func TestWaitersAreServedInOrderThroughClosesFailedDialsAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served []int
		base := InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			id, _ := strconv.Atoi(r.URL.RawQuery)
			served = append(served, id)
			time.Sleep(10 * time.Millisecond)
			if id%3 == 0 {
				w.Header().Set("Connection", "close")
			}
		})
		var dials atomic.Int32
		connect := base.DialContext
		dialer := &Dialer{Next: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1)%4 == 0 {
				return nil, errors.New("no luck")
			}
			return connect(ctx, network, address)
		}}
		base.DialContext = dialer.DialContext
		p := over(t, base)
		p.MaxConnections = 1
		var calls []<-chan error
		for id := range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			calls = append(calls, start(p, Get(ctx, fmt.Sprintf("http://a?%d", id))))
			synctest.Wait()
			if id%7 == 6 {
				cancel()
			}
		}
		var succeeded []int
		for id, done := range calls {
			if <-done == nil {
				succeeded = append(succeeded, id)
			}
		}
		Equal(t, "order", served, succeeded)
		Equal(t, "successes, peak", []int{len(succeeded), dialer.Peak()}, []int{50 - 7 - int(dials.Load())/4, 1})
	})
}

func TestAWaiterThatGetsADeadConnectionKeepsItsTurn(t *testing.T) {
	var order []string
	var mu sync.Mutex
	queued := make(chan struct{})
	server := Script(t, Plain, func(c *Conn) {
		req := c.Request()
		<-queued
		mu.Lock()
		order = append(order, req.URL.RawQuery)
		mu.Unlock()
		c.Send(OK("ok")) // And closes, without saying so.
	})
	p := newPool(t)
	p.MaxConnections = 1
	var calls []<-chan error
	for i := range 5 {
		calls = append(calls, start(p, Get(t.Context(), server.URL+"?"+strconv.Itoa(i))))
		Eventually(t, "it stands in line", func() bool { return server.Requests() == 1 && p.Stats().Waiting == i })
	}
	close(queued)
	for _, done := range calls {
		WantIs(t, <-done, nil)
	}
	Equal(t, "order", order, []string{"0", "1", "2", "3", "4"})
}

// full returns a pool whose one connection to http://a is held by an open body.
func full(t *testing.T) (*pool.Transport, *http.Response, *Log) {
	t.Helper()
	p := over(t, InMemory(t, okOrHang))
	p.MaxConnections = 1
	log := logTo(p)
	return p, Open(t)(p.RoundTrip(Get(t.Context(), "http://a/hang"))), log
}

func TestAFailedWaitSaysWhoWasFullAndForHowLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _, _ := full(t)
		cause := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(500*time.Millisecond, func() { cancel(cause) })
		body := &Body{Reader: strings.NewReader("x")}
		_, err := p.RoundTrip(NewRequest(ctx, "POST", "http://user:secret@a/?secret", body))
		WantIs(t, err, cause)
		WantIs(t, err, context.Canceled)
		for _, phrase := range []string{"http://a:80", "500ms", "shutting down"} {
			WantError(t, err, phrase)
		}
		Equal(t, "the error shows a secret", strings.Contains(err.Error(), "secret"), false)
		Equal(t, "closes", body.Closes.Load(), 1)

		p.MaxWait = 700 * time.Millisecond
		_, err = p.RoundTrip(Get(t.Context(), "http://a"))
		WantIs(t, err, context.DeadlineExceeded)
		wait, _ := errors.AsType[*pool.WaitError](err)
		Equal(t, "fields", fmt.Sprint(wait.Origin, wait.Limit, wait.Waited, wait.Timeout()), "http://a:801 700ms true")
		Equal(t, "stats", p.Stats(), pool.Stats{Open: 1, Dials: 1, Waits: 2, WaitTime: 1200 * time.Millisecond})
	})
}

func TestAReachableBodyKeepsItsSlotAndALongWaitIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, held, log := full(t)
		first, second := start(p, Get(t.Context(), "http://a?secret")), start(p, Get(t.Context(), "http://a"))
		time.Sleep(time.Minute)
		Equal(t, "waiting", p.Stats().Waiting, 2)
		text := log.String()
		Equal(t, text, []int{strings.Count(text, "\n"), strings.Count(text, "http://a:80"), strings.Count(text, "bodies are still open"), strings.Count(text, "secret")}, []int{1, 1, 1, 0})
		_ = held.Body.Close()
		WantIs(t, errors.Join(<-first, <-second), nil)
	})
}

// slowDials makes each dial of base take d, unless it is canceled.
func slowDials(base *http.Transport, d time.Duration) *http.Transport {
	connect := base.DialContext
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		select {
		case <-time.After(d):
			return connect(ctx, network, address)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return base
}

func TestMaxWaitDoesNotLimitADial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, slowDials(InMemory(t, Say("ok")), time.Second))
		p.MaxWait = time.Millisecond
		getOK(t, p, "http://a")
	})
}

func TestADialOutlivesItsCallerAndServesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, slowDials(InMemory(t, Say("ok")), 100*time.Millisecond))
		var outcomes []bool
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), 45*time.Millisecond)
			outcomes = append(outcomes, <-start(p, Get(ctx, "http://a")) == nil)
			cancel()
		}
		Equal(t, "successes", outcomes, []bool{false, false, true, true, true})
	})
}

func TestADialThatNobodyWaitsForIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, slowDials(InMemory(t, Say("ok")), time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		WantIs(t, <-start(p, Get(ctx, "http://a")), context.DeadlineExceeded)
		Equal(t, "dialing", p.Stats().Dialing, 1)
		time.Sleep(11 * time.Second)
		Equal(t, "origins", len(p.OriginStats()), 0)
	})
}
