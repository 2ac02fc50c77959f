package pool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestHealthyAddressesAreUsedInTheResolversOrderAndNotBalanced(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.DNS.Set(ReplicaName, c.Hosts[1], c.Hosts[0], c.Hosts[2])
		burst(t, 8, 5, func(string) error { return <-start(c.pool, Get(t.Context(), c.url)) })
		Equal(t, "requests", []int{c.servers[0].Requests(), c.servers[1].Requests(), c.servers[2].Requests()}, []int{0, 40, 0})
		c.wantSetAside(0)
	})
}

func TestANewConnectionFollowsAChangedName(t *testing.T) {
	eachCluster(t, func(_ *testing.T, c *cluster) {
		c.pool.Lifetime = time.Nanosecond
		c.wantAnswersFrom(0)
		c.DNS.Set(ReplicaName, c.Hosts[2])
		c.wantAnswersFrom(2)
	})
}

func TestASilentAddressIsRacedWithinOneSlotAndThenAvoided(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.silence(0)
		c.pool.MaxConnections = 1
		began := time.Now()
		c.wantAnswersFrom(1)
		wantAtLeast(t, "the first address's head start", time.Since(began), 250*time.Millisecond)
		c.wantSetAside(1)
		Equal(t, "dials", c.pool.Stats().Dials, 1)

		c.pool.CloseIdleConnections()
		c.wantAnswersFrom(1, 1)
		Equal(t, "addresses tried", c.tried.all(), []string{c.Address(0), c.Address(1), c.Address(1)})
		Eventually(t, "the loser is closed", func() bool { return c.sockets.Open() == 1 })
	})
}

func TestARaceGoesOnToTheLastAddress(t *testing.T) {
	for name, spoil := range map[string]func(*cluster){
		"silent, silent":   func(c *cluster) { c.silence(0); c.silence(1) },
		"silent, refusing": func(c *cluster) { c.silence(0); c.Refuse(1) },
		"refusing, silent": func(c *cluster) { c.Refuse(0); c.silence(1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachCluster(t, func(_ *testing.T, c *cluster) {
				spoil(c)
				c.wantAnswersFrom(2)
				c.wantSetAside(2)
			}, Plain, HTTP2)
		})
	}
}

func TestEveryCallerOfABurstGetsPastASilentAddress(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.silence(0)
		c.pool.MaxConnections = 4
		burst(t, 16, 3, func(string) error { return <-start(c.pool, Post(patiently(t), c.url, "x")) })
	})
}

func TestARefusingAddressCostsNoRequestAndIsThenAvoided(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.Refuse(0)
		c.wantAnswersFrom(1)
		c.pool.CloseIdleConnections()
		c.wantAnswersFrom(1)
		c.wantSetAside(1)
		Equal(t, "addresses tried", c.tried.all(), []string{c.Address(0), c.Address(1), c.Address(1)})
	})
}

func TestADialThatFailsEverywhereSaysWhyAndTheNextTriesAgain(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		for i := range c.Hosts {
			c.Refuse(i)
		}
		for range 3 {
			err := <-start(c.pool, Get(patiently(t), c.url))
			WantError(t, err, "refused")
			Equal(t, "unsent", fault.Unsent(err), true)
		}
		c.revive(2)
		c.wantAnswersFrom(2)
	})
}

func TestAFailedOrUnansweredHandshakeSetsItsAddressAside(t *testing.T) {
	for name, serve := range map[string]func(_ *Conn, timeOut func()){
		"closed":              func(*Conn, func()) {},
		"not TLS":             func(c *Conn, _ func()) { c.Send("HTTP/1.1 400 Plain\r\n\r\n") },
		"TLSHandshakeTimeout": func(c *Conn, _ func()) { c.AwaitClose() },
		"the attempt times out": func(c *Conn, timeOut func()) {
			_, _ = c.In.Peek(1)
			timeOut()
			c.AwaitClose()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachCluster(t, func(t *testing.T, c *cluster) {
				t.Parallel()
				ctx, cancel := context.WithCancelCause(patiently(t))
				c.script(0, func(conn *Conn) { serve(conn, func() { cancel(fault.ErrAttemptTimeout) }) })
				if name == "TLSHandshakeTimeout" {
					c.pool.Base.TLSHandshakeTimeout = 2 * time.Second
				}
				_, _ = Text(c.pool.RoundTrip(Get(ctx, c.url))) // It may fail, or move on by itself.
				c.wantAnswersFrom(1, 1)
				c.wantSetAside(1)
			}, TLS, HTTP2)
		})
	}
}

func TestOnlyTheStatusesOfABadGatewaySetAnAddressAside(t *testing.T) {
	for status, next := range map[int]int{502: 1, 503: 1, 504: 1, 404: 0, 429: 0, 500: 0, 501: 0} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			eachCluster(t, func(_ *testing.T, c *cluster) {
				c.handle(0, answerStatus(status))
				c.wantAnswersFrom(0, next, next)
				c.wantSetAside(next)
			}, Plain, HTTP2)
		})
	}
}

func TestAConnectionThatDiesUnderARequestSetsItsAddressAside(t *testing.T) {
	for when, before := range map[string]func(http.ResponseWriter){
		"before the head": func(http.ResponseWriter) {},
		"in the body":     func(w http.ResponseWriter) { Flush(w, "part") },
	} {
		t.Run(when, func(t *testing.T) {
			eachCluster(t, func(t *testing.T, c *cluster) {
				c.handle(0, func(w http.ResponseWriter, _ *http.Request) {
					before(w)
					c.servers[0].CloseClientConnections()
				})
				WantError(t, <-start(c.pool, Post(t.Context(), c.url, "")), "")
				c.wantAnswersFrom(1, 1)
				c.wantSetAside(1)
			})
		})
	}
}

func TestAServerThatClosesAnIdleConnectionIsNotSetAside(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		arrived := watchArrivals(t, &c.sockets)
		c.wantAnswersFrom(0)
		c.servers[0].CloseClientConnections()
		if c.proto == HTTP2 {
			Eventually(t, "it is noticed", func() bool { return c.pool.Stats().Open == 0 })
		} else {
			arrived(1)
		}
		c.wantAnswersFrom(0)
		c.wantSetAside(0)
	})
}

func TestOurTimeoutsBlameTheAddressAndTheCallersLeavingDoesNot(t *testing.T) {
	for cause, next := range map[error]int{
		fault.ErrAttemptTimeout: 1, fault.ErrOvertaken: 1,
		context.Canceled: 0, context.DeadlineExceeded: 0, errors.New("shutting down"): 0,
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			eachCluster(t, func(t *testing.T, c *cluster) {
				ctx, cancel := context.WithCancelCause(t.Context())
				c.handle(0, func(w http.ResponseWriter, r *http.Request) {
					c.heal(0)
					cancel(cause)
					neverAnswer(w, r)
				})
				WantIs(t, <-start(c.pool, Get(ctx, c.url)), cause)
				c.wantAnswersFrom(next, next)
				c.wantSetAside(next)
			}, Plain, HTTP2)
		})
	}
}

func TestAnAddressStaysAsideWhileItsOriginHasNoConnection(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.pool.Base.DisableKeepAlives = true
		c.handle(0, answerStatus(503))
		for _, replica := range []int{0, 1, 1} {
			c.wantAnswersFrom(replica)
			Eventually(t, "nothing is open", func() bool { return c.pool.Stats().Open == 0 })
		}
	})
}

func TestWhenItsTimeIsUpOneRequestProbesAnAddressAndAGoodAnswerBringsItBack(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.handle(0, answerStatus(503))
		began := time.Now()
		c.wantAnswersFrom(0)
		answer := make(chan struct{})
		c.handle(0, func(http.ResponseWriter, *http.Request) { Await(t, answer) })
		var probe <-chan error
		Eventually(t, "a request probes it", func() bool {
			probe = start(c.pool, Get(t.Context(), c.url))
			Eventually(t, "it arrives", func() bool { return len(probe) > 0 || c.servers[0].Requests() > 1 })
			return c.servers[0].Requests() > 1
		})
		wantAtLeast(t, "time aside", time.Since(began), time.Second)
		c.wantAnswersFrom(1, 1, 1)
		close(answer)
		WantIs(t, <-probe, nil)
		c.pool.CloseIdleConnections()
		c.wantAnswersFrom(0, 0)
	})
}

func TestSettingAnAddressAsideFollowsADeploy(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.DNS.Set(ReplicaName, c.Hosts[0])
		c.wantAnswersFrom(0)
		c.DNS.Set(ReplicaName, c.Hosts[2])
		c.handle(0, answerStatus(503))
		Eventually(t, "the new address answers", func() bool { return c.ask() == 2 })
		c.wantAnswersFrom(2, 2)
		Equal(t, "connections, of which a look-up makes none", []int{c.servers[0].Accepted(), c.servers[2].Accepted()}, []int{1, 1})
	})
}

func TestAnOutageCausesNoStormOfHandshakesOrLookups(t *testing.T) {
	for _, addresses := range []int{1, 3} {
		t.Run(fmt.Sprint(addresses, " addresses"), func(t *testing.T) {
			eachCluster(t, func(t *testing.T, c *cluster) {
				c.DNS.Set(ReplicaName, c.Hosts[:addresses]...)
				for i := range addresses {
					c.handle(i, answerStatus(503))
				}
				began := time.Now()
				for range 200 {
					c.ask()
				}
				wantAtMost(t, "connections", len(c.tried.all()), addresses)
				wantAtMost(t, "look-ups", c.DNS.Lookups(ReplicaName), addresses+1+int(time.Since(began)/time.Second))
			})
		})
	}
}

func TestAtTheLimitAConnectionToABadAddressMakesRoomForAGoodOne(t *testing.T) {
	eachCluster(t, func(_ *testing.T, c *cluster) {
		c.pool.MaxConnections = 1
		c.handle(0, answerStatus(503))
		c.wantAnswersFrom(0, 1, 1)
	})
}

func TestARequestThatWaitsIsNotHandedAConnectionWhoseAddressJustFailed(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.pool.MaxConnections = 1
		queued := make(chan struct{})
		c.handle(0, func(w http.ResponseWriter, _ *http.Request) {
			Await(t, queued)
			w.WriteHeader(503)
		})
		first := start(c.pool, Get(t.Context(), c.url))
		Eventually(t, "the first arrives", func() bool { return c.servers[0].Requests() == 1 })
		second := start(c.pool, Get(t.Context(), c.url))
		Eventually(t, "the second waits", func() bool { return c.pool.Stats().Waiting == 1 })
		close(queued)
		WantIs(t, errors.Join(<-first, <-second), nil)
		Equal(t, "requests", []int{c.servers[0].Requests(), c.servers[1].Requests()}, []int{1, 1})
	}, Plain, TLS)
}

// asAttempt sends req as the retry loop does.
func asAttempt(rt http.RoundTripper, req *http.Request, attempt *layer.Attempt) (*http.Response, error) {
	call := layer.Begin(req)
	call.Attempt = attempt
	return call.End(rt.RoundTrip(call.Request))
}

func TestAnAttemptLearnsItsAddressAndWhetherTheNextGoesElsewhere(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		for i := range c.Hosts {
			c.handle(i, answerStatus(503))
		}
		for i, rerouted := range []bool{true, true, false} {
			attempt := new(layer.Attempt)
			resp, err := asAttempt(c.pool, Get(t.Context(), c.url), attempt)
			Equal(t, "replica", c.replicaOf(resp, err), i)
			Equal(t, "address", attempt.Report().Address, c.Address(i))
			Equal(t, "rerouted", layer.Rerouted(resp, err), rerouted)
		}
	})
}

func TestAHedgeTakesAnotherAddressIfThereIsOne(t *testing.T) {
	for addresses, want := range map[int]int{1: 0, 3: 1} {
		eachCluster(t, func(t *testing.T, c *cluster) {
			c.DNS.Set(ReplicaName, c.Hosts[:addresses]...)
			c.wantAnswersFrom(0)
			hedge := &layer.Attempt{Hedge: true, Avoid: c.Address(0)}
			Equal(t, "replica", c.replicaOf(asAttempt(c.pool, Get(t.Context(), c.url), hedge)), want)
			Equal(t, "connections", len(c.tried.all()), 1+want)
			c.wantSetAside(0)
		})
	}
}

func TestConnectionsThatAMiddleboxForgotAreDroppedTogether(t *testing.T) {
	const kept = 4
	for how, forget := range map[string]func(c *Conn, timeOut func()){
		"closed": func(*Conn, func()) {},
		"reset":  func(c *Conn, _ func()) { c.Reset() },
		"silent": func(c *Conn, timeOut func()) { timeOut(); c.AwaitClose() },
	} {
		t.Run(how, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				ctx, cancel := context.WithCancelCause(t.Context())
				finish := make([]chan struct{}, kept)
				for i := range finish {
					finish[i] = make(chan struct{})
				}
				server := Script(t, proto, func(c *Conn) {
					r := c.Responder(proto, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1})
					if c.Index >= kept {
						r.AnswerAll(200, "ok")
						return
					}
					r.Next()
					r.Begin(200)
					Await(t, finish[c.Index])
					r.End("ok")
					if r.Next() {
						forget(c, func() { cancel(fault.ErrAttemptTimeout) })
					}
				})
				p := newPool(t)
				var open []*http.Response
				for range kept {
					open = append(open, Open(t)(p.RoundTrip(Get(patiently(t), server.URL))))
				}
				for i, resp := range open {
					close(finish[i])
					Want(t, 200, "ok")(resp, nil)
					Eventually(t, "it is idle", func() bool { return p.Stats().Idle == i+1 })
				}
				WantError(t, <-start(p, Post(ctx, server.URL, "")), "")
				Want(t, 200, "ok")(p.RoundTrip(Post(patiently(t), server.URL, "")))
				Equal(t, "open", p.Stats().Open, 1)
			})
		})
	}
}

func TestAnHTTP2ConnectionThatSpokeDuringATimedOutAttemptIsKept(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	arrived := make(chan struct{})
	server, p := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(arrived)
			neverAnswer(w, r)
		}
		_, _ = io.WriteString(w, "ok")
	}), newPool(t)
	getOK(t, p, server.URL)
	slow := start(p, Get(ctx, server.URL+"/slow"))
	<-arrived
	getOK(t, p, server.URL)
	cancel(fault.ErrAttemptTimeout)
	WantIs(t, <-slow, fault.ErrAttemptTimeout)
	getOK(t, p, server.URL)
	Equal(t, "accepted", server.Accepted(), 1)
}
