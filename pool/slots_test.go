package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

func takes(d time.Duration) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) { time.Sleep(d) }
}

func logTo(p *pool.Transport) *Log {
	log := new(Log)
	p.Logger = slog.New(slog.NewTextHandler(log, nil))
	return log
}

// withDefaults is over with the limits of pool.New.
func withDefaults(t *testing.T, base *http.Transport) *pool.Transport {
	t.Helper()
	p := over(t, base)
	p.MaxConnections = pool.New().MaxConnections
	return p
}

func TestFromLetsAServicesCallersRunAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers, rounds, upstream = 150, 4, 35 * time.Millisecond
		p, began := over(t, InMemory(t, takes(upstream))), time.Now()
		burst(t, callers, rounds, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, "time", time.Since(began), rounds*upstream)
		Equal(t, "waits, dials", []int64{p.Stats().Waits, p.Stats().Dials}, []int64{0, callers})
	})
}

func TestQueueingForLongerThanBeingServedIsReportedOnceAMinute(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := withDefaults(t, serve(takes(500*time.Millisecond)))
		log, began := logTo(p), time.Now()
		burst(t, 24, 75, func(string) error { return <-start(p, Get(t.Context(), "http://user:secret@a/?secret")) })
		Equal(t, "time", time.Since(began), 150*time.Second)
		text := log.String()
		for _, phrase := range []string{"\n", "level=WARN", "http://a:80"} {
			Equal(t, phrase+" in "+text, strings.Count(text, phrase), 3)
		}
		wantAtLeast(t, "mentions of the setting", strings.Count(text, "MaxConnections"), 3)
		Equal(t, "secrets", strings.Count(text, "secret"), 0)
	})
}

func TestShortRequestsThatQueueAreReportedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withDefaults(t, InMemory(t, takes(35*time.Millisecond)))
		log := logTo(p)
		burst(t, 150, 6, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, log.String(), strings.Count(log.String(), "\n"), 1)
	})
}

func TestLightQueueingIsNotReported(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := withDefaults(t, serve(takes(500*time.Millisecond)))
		log := logTo(p)
		burst(t, 8, 100, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		wantAtLeast(t, "waits", p.Stats().Waits, 100)
		Equal(t, "log", log.String(), "")
	})
}

func TestAtMostAHundredWarningsAMinuteInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, InMemory(t, takes(2*time.Second)))
		p.MaxConnections = 1
		log := logTo(p)
		burst(t, 150, 1, func(origin string) error {
			burst(t, 5, 2, func(string) error { return <-start(p, Get(t.Context(), "http://h"+origin)) })
			return nil
		})
		Equal(t, "warnings", strings.Count(log.String(), "\n"), 100)
	})
}

// goAwayOrOK holds the body open for the path /hang, on a connection that it tells to go away.
func goAwayOrOK(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hang" {
		w.Header().Set("Connection", "close")
	}
	okOrHang(w, r)
}

func overHTTP2(t *testing.T, handler http.HandlerFunc) *pool.Transport {
	t.Helper()
	base := InMemory(t, handler)
	SpeakHTTP2(base)
	return over(t, base)
}

func TestAWaitErrorSaysWhatHoldsTheSlots(t *testing.T) {
	holders := map[string]func(*testing.T) *pool.Transport{
		"dial":  func(t *testing.T) *pool.Transport { return over(t, slowDials(InMemory(t, okOrHang), time.Hour)) },
		"bod":   func(t *testing.T) *pool.Transport { return over(t, InMemory(t, okOrHang)) },
		"drain": func(t *testing.T) *pool.Transport { return overHTTP2(t, goAwayOrOK) },
		"":      func(t *testing.T) *pool.Transport { return over(t, InMemory(t, neverAnswer)) },
	}
	for holder, build := range holders {
		synctest.Test(t, func(t *testing.T) {
			p := build(t)
			p.MaxConnections, p.MaxWait = 1, 500*time.Millisecond
			start(p, Get(t.Context(), "http://a/hang"))
			synctest.Wait()
			_, err := p.RoundTrip(Get(t.Context(), "http://a"))
			if _, ok := errors.AsType[*pool.WaitError](err); !ok {
				t.Fatalf("%s: got %v", holder, err)
			}
			for word := range holders {
				if word != "" && strings.Contains(err.Error(), word) != (word == holder) {
					t.Errorf("held by %q, and asked about %q: %v", holder, word, err)
				}
			}
		})
	}
}

// outage makes dials hang for good while it lasts.
type outage struct {
	over     atomic.Bool
	dials    atomic.Int32
	givenUp  record[int]
	counting Dialer
}

func newOutage(base *http.Transport) *outage {
	o, connect := new(outage), base.DialContext
	o.counting.Next = func(ctx context.Context, network, address string) (net.Conn, error) {
		index := int(o.dials.Add(1)) - 1
		if o.over.Load() {
			return connect(ctx, network, address)
		}
		<-ctx.Done()
		o.givenUp.add(index)
		return nil, ctx.Err()
	}
	base.DialContext = o.counting.DialContext
	return o
}

func TestAnAbandonedDialGivesWayOnceItIsASecondOld(t *testing.T) {
	for _, limit := range []int{1, 6} {
		t.Run(fmt.Sprint("limit ", limit), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := InMemory(t, Say("ok"))
				o, p, began := newOutage(base), over(t, base), time.Now()
				p.MaxConnections = limit
				ctx := within(t, 100*time.Millisecond)
				for range limit {
					start(p, Get(ctx, "http://a"))
					time.Sleep(time.Millisecond)
				}
				time.Sleep(500 * time.Millisecond)
				o.over.Store(true)
				getOK(t, p, "http://a")
				Equal(t, "time", time.Since(began).Truncate(100*time.Millisecond), time.Second)
				Equal(t, "sockets at once", o.counting.Peak(), limit)
				givenUp := o.givenUp.all()
				Equal(t, "dials given up", len(givenUp), 1)
				Equal(t, "the oldest was spared", givenUp[0] != 0, limit > 1)
			})
		})
	}
}

func TestAnAbandonedDialThatHangsDoesNotKeepTheNextRequestFromDialing(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		base := serve(Say("ok"))
		o, p := newOutage(base), withDefaults(t, base)
		WantIs(t, <-start(p, Get(within(t, 2*time.Second), "http://a")), context.DeadlineExceeded)
		o.over.Store(true)
		Want(t, 200, "ok")(p.RoundTrip(Get(within(t, 1500*time.Millisecond), "http://a")))
	})
}

func TestADialThatSomebodyWaitsForDoesNotGiveWay(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := over(t, slowDials(serve(Say("ok")), 5*time.Second))
		p.MaxConnections = 1
		burst(t, 3, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, "dials", p.Stats().Dials, 1)
	})
}

func TestASlowHandshakeFinishesThoughEveryCallerIsImpatient(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := over(t, slowDials(serve(Say("ok")), 4*time.Second))
		p.MaxConnections = 2
		for began := time.Now(); <-start(p, Get(within(t, 300*time.Millisecond), "http://a")) != nil; {
			wantAtMost(t, "time without a success", time.Since(began), 4*time.Second)
		}
	})
}

func TestADrainingConnectionLeavesTheCountAfterASecondAndServesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := overHTTP2(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/watch" {
				w.Header().Set("Connection", "close")
				Flush(w, "")
				time.Sleep(10 * time.Second)
			}
			_, _ = io.WriteString(w, "ok")
		})
		p.MaxConnections = 1
		watch, began := Open(t)(p.RoundTrip(Get(t.Context(), "http://a/watch"))), time.Now()
		synctest.Wait()
		getOK(t, p, "http://a")
		Equal(t, "time", time.Since(began), time.Second)
		Want(t, 200, "ok")(watch, nil)
	})
}

func TestLongWatchesOnConnectionsThatWereToldToGoAwayUseUpNoSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := overHTTP2(t, goAwayOrOK)
		p.MaxConnections = 6
		for range 20 {
			Open(t)(p.RoundTrip(Get(within(t, time.Hour), "http://a/hang")))
			for range 9 {
				Want(t, 200, "ok")(p.RoundTrip(Get(within(t, 2*time.Second), "http://a")))
			}
		}
	})
}

func TestASharedConnectionThatARequestAskedToCloseLeavesTheCountToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := overHTTP2(t, okOrHang)
		p.MaxConnections = 1
		Open(t)(p.RoundTrip(Get(t.Context(), "http://a/hang")))
		last := Get(t.Context(), "http://a")
		last.Close = true
		Want(t, 200, "ok")(p.RoundTrip(last))
		Want(t, 200, "ok")(p.RoundTrip(Get(within(t, 2*time.Second), "http://a")))
	})
}

func TestAnIdleConnectionThatAllowsNoStreamGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, base := ScriptInMemory(t, HTTP2, func(c *Conn) {
			r := c.Responder(HTTP2)
			if c.Index == 0 && r.Next() {
				_ = r.Frames.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams})
				r.Answer(200, "ok")
			}
			r.AnswerAll(200, "ok")
		})
		p := over(t, base)
		p.MaxConnections = 1
		for range 2 {
			Want(t, 200, "ok")(p.RoundTrip(Get(within(t, 5*time.Second), server.URL)))
		}
	})
}

func TestAHedgeThatWaitsForAnotherAddressHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replica := InMemory(t, okOrHang)
		SpeakHTTP2(replica)
		p := over(t, twoAddresses(replica, replica, new(record[time.Time])))
		p.MaxConnections = 1
		first := new(layer.Attempt)
		Open(t)(asAttempt(p, Get(t.Context(), "http://a/hang"), first))
		hedge := &layer.Attempt{Hedge: true, Avoid: first.Report().Address}
		go func() { _, _ = Text(asAttempt(p, Get(t.Context(), "http://a"), hedge)) }()
		synctest.Wait()
		Want(t, 200, "ok")(p.RoundTrip(Get(within(t, 100*time.Millisecond), "http://a")))
	})
}

func TestARequestThatFollowsASlowDialTakesAConnectionThatComesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := slowDials(InMemory(t, takes(100*time.Millisecond), func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 2} }), 900*time.Millisecond)
		SpeakHTTP2(base)
		p := over(t, base)
		Want(t, 200, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		began := time.Now()
		burst(t, 4, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, "time", time.Since(began), 200*time.Millisecond)
	})
}

func TestAHedgeGoesToTheFrontOfTheQueueAndAnAttemptHearsOfItsWait(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var served record[string]
		p := over(t, serve(func(_ http.ResponseWriter, r *http.Request) {
			served.add(r.URL.RawQuery)
			time.Sleep(100 * time.Millisecond)
		}))
		p.MaxConnections = 1
		var last <-chan error
		for _, id := range []string{"first", "second"} {
			last = start(p, Get(t.Context(), "http://a?"+id))
			synctest.Wait()
		}
		var queued []bool
		hedge := &layer.Attempt{Hedge: true, OnQueue: func(now bool) { queued = append(queued, now) }}
		Want(t, 200, "")(asAttempt(p, Get(t.Context(), "http://a?hedge"), hedge))
		WantIs(t, <-last, nil)
		Equal(t, "order", served.all(), []string{"first", "hedge", "second"})
		Equal(t, "OnQueue", queued, []bool{true, false})
		Equal(t, "waited", hedge.Report().Waited, 100*time.Millisecond)
	})
}
