package retry_test

import (
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

// behindOneName starts a replica for each handler, and returns a transport over a pool that reaches them.
func behindOneName(t *testing.T, proto Protocol, handlers ...http.HandlerFunc) (*Replicas, *retry.Transport) {
	if runtime.GOOS != "linux" {
		t.Skip("needs several loopback addresses")
	}
	replicas, err := NewReplicas(len(handlers))
	WantIs(t, err, nil)
	t.Cleanup(replicas.Close)
	for i, handler := range handlers {
		_, err := replicas.Serve(i, proto, handler)
		WantIs(t, err, nil)
	}
	return replicas, quick(t, pool.From(replicas.Base()))
}

func TestTheNextAttemptGoesToAnotherReplica(t *testing.T) {
	for name, c := range map[string]struct {
		bad    http.HandlerFunc
		policy retry.Policy
	}{
		"after a 503":     {setting(503), retry.Policy{MaxRetries: 1}},
		"after a timeout": {silent, retry.Policy{MaxRetries: 1, AttemptTimeout: time.Second}},
		"as a hedge":      {silent, retry.Policy{MaxRetries: 1, HedgeAfter: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				t.Parallel()
				replicas, r := behindOneName(t, proto, c.bad, Say("ok"))
				r.Policy = c.policy
				ctx, tracker := retry.Track(t.Context())
				Want(t, 200, "ok")(r.RoundTrip(Get(ctx, replicas.URL(proto))))
				history := tracker.History()
				Equal(t, "the last address", history[len(history)-1].Address, replicas.Address(1))
			}, Plain, HTTP2)
		})
	}
}

func TestMoreRequestsThanTheBudgetHoldsLeaveAReplicaThatFailsThemAll(t *testing.T) {
	const callers = 120
	Each(t, func(t *testing.T, proto Protocol) {
		var arrived, done sync.WaitGroup
		arrived.Add(callers)
		var settled sync.Map
		settle := func(req *http.Request) {
			if _, again := settled.LoadOrStore(req.URL.Path, true); !again {
				arrived.Done()
			}
		}
		replicas, r := behindOneName(t, proto, func(w http.ResponseWriter, req *http.Request) {
			settle(req)
			arrived.Wait()
			w.WriteHeader(503)
		}, func(_ http.ResponseWriter, req *http.Request) { settle(req) }) // A slow dial may be raced to here.
		for i := range callers {
			done.Go(func() {
				if resp, err := r.RoundTrip(Get(t.Context(), fmt.Sprint(replicas.URL(proto), "/", i))); err != nil || resp.StatusCode != 200 {
					t.Errorf("caller %d: %v, %v", i, resp, err)
				}
			})
		}
		done.Wait()
	}, Plain, HTTP2)
}

func TestALongQueueAtThePoolTimesNothingOutAndHedgesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pool.From(InMemory(t, func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Millisecond) }))
		p.MaxConnections = 1
		r := quick(t, p)
		r.AttemptTimeout, r.HedgeAfter = 100*time.Millisecond, 75*time.Millisecond
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				if _, err := Text(r.RoundTrip(Get(t.Context(), "http://a"))); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		Equal(t, "stats", r.Stats(), retry.Stats{})
	})
}

func TestABodyThatIsDroppedStillFreesItsConnection(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		Hang(w, r)
	})
	p := pool.New()
	r := quick(t, p)
	r.AttemptTimeout, r.StallTimeout, r.HedgeAfter = time.Hour, time.Hour, time.Hour
	ctx, tracker := retry.Track(t.Context())
	_, err := r.RoundTrip(Get(ctx, server.URL))
	WantIs(t, err, nil)
	Eventually(t, "the leak is noticed", func() bool {
		runtime.GC()
		return p.Stats().Closed.Leaked == 1
	})
	Equal(t, "attempts", tracker.Attempts(), 1)
}
