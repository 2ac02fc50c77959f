package retry_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

// flaky fails a share of the requests to the host "a", and all to any other.
type flaky struct {
	mu       sync.Mutex
	random   *rand.Rand
	share    float64
	requests int
}

func newFlaky() *flaky { return &flaky{random: rand.New(rand.NewPCG(7, 8))} }

func (f *flaky) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(time.Millisecond)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests++
	if req.URL.Host != "a" || f.random.Float64() < f.share {
		return &http.Response{StatusCode: 503}, nil
	}
	return &http.Response{StatusCode: 200}, nil
}

// load sends n requests from some callers, and returns the successes and what reached the origin.
func (f *flaky) load(t *testing.T, r *retry.Transport, url string, share float64, callers, n int) (succeeded, requests int) {
	f.share, f.requests = share, 0
	var ok atomic.Int32
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for range n / callers {
				if resp, err := r.RoundTrip(Get(t.Context(), url)); err == nil && resp.StatusCode == 200 {
					ok.Add(1)
				}
			}
		})
	}
	running.Wait()
	return int(ok.Load()), f.requests
}

func TestTheBudgetHoldsAnOutageAndReturnsWithTheOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFlaky()
		r := retry.New(f)
		f.load(t, r, "http://a", 0, 50, 20_000)
		_, requests := f.load(t, r, "http://a", 1, 50, 2000)
		t.Logf("an outage put %d requests on the origin for 2000", requests)
		Equal(t, "at most 1.2x", requests > 2004 && requests <= 2400, true)
		Equal(t, "refusals are counted", r.Stats().OverBudget > 1900, true)

		_, requests = f.load(t, r, "http://b", 1, 1, 2)
		Equal(t, "attempts at another origin", requests, 6)

		f.load(t, r, "http://a", 0, 50, 250)
		_, requests = f.load(t, r, "http://a", 1, 20, 20)
		Equal(t, "attempts after the origin came back", requests, 60)
	})
}

func TestTheBudgetLetsRandomFailuresBeRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFlaky()
		succeeded, _ := f.load(t, retry.New(f), "http://a", 0.1, 50, 20_000)
		t.Logf("%d of 20000 succeeded", succeeded)
		Equal(t, "at least 99.7%", succeeded >= 19_940, true)
	})
}

func TestAClientThatAsksEveryTenSecondsGetsAllItsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFlaky()
		r := retry.New(f)
		f.load(t, r, "http://a", 1, 50, 200)
		for range 200 {
			time.Sleep(8500 * time.Millisecond)
			_, requests := f.load(t, r, "http://a", 1, 1, 1)
			Equal(t, "attempts", requests, 3)
		}
	})
}

func TestTheBudgetCanBeSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFlaky()
		r := retry.New(f)
		r.DisableBudget = true
		_, requests := f.load(t, r, "http://a", 1, 50, 500)
		Equal(t, "requests", requests, 1500)
	})
}

func TestTheBudgetsMemoryDoesNotGrowWithTheOriginsSeen(t *testing.T) {
	r := retry.New(RoundTripFunc(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503}, nil }))
	r.BaseDelay = 0
	heapAfter := func(from, to int) int {
		for i := from; i < to; i++ {
			Want(t, 503, "")(r.RoundTrip(Get(t.Context(), fmt.Sprintf("http://h%d", i))))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heapAfter(0, 2000)
	if grown := heapAfter(2000, 22_000) - before; grown > 512<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	runtime.KeepAlive(r)
}
