package keepalive_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/steady/steady/keepalive"
)

func connection(values ...string) http.Header { return http.Header{"Connection": values} }

func TestKeepsAlive(t *testing.T) {
	for name, c := range map[string]struct {
		version           string
		request, response http.Header
		framing           keepalive.Framing
		want              bool
	}{
		"HTTP/1.1 persists by default":        {"HTTP/1.1", nil, nil, keepalive.Sized, true},
		"chunks leave the connection usable":  {"HTTP/1.1", nil, nil, keepalive.Chunked, true},
		"the request listed close":            {"HTTP/1.1", connection("close"), nil, keepalive.NoBody, false},
		"the response listed close":           {"HTTP/1.1", nil, connection("x", "Upgrade ,\tCLOSE"), keepalive.Sized, false},
		"a longer token is not close":         {"HTTP/1.1", nil, connection("closed"), keepalive.Sized, true},
		"the body ended with the connection":  {"HTTP/1.1", nil, connection("keep-alive"), keepalive.UntilClose, false},
		"the body was framed twice":           {"HTTP/1.1", nil, nil, keepalive.Ambiguous, false},
		"HTTP/1.0 did not ask to be kept":     {"HTTP/1.0", connection("keep-alive"), nil, keepalive.Sized, false},
		"HTTP/1.0 asked to be kept":           {"HTTP/1.0", nil, connection("Keep-Alive"), keepalive.Sized, true},
		"close wins over keep-alive":          {"HTTP/1.0", nil, connection("keep-alive, close"), keepalive.Sized, false},
		"an unknown version is never trusted": {"SPDY", nil, connection("keep-alive"), keepalive.Sized, false},
	} {
		if got := keepalive.KeepsAlive(c.version, c.request, c.response, c.framing); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestServerLimitEndsBeforeTheServersTimeout(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"timeout=5, max=100": 4 * time.Second, "max=9;TIMEOUT = \"2\"": time.Second, "timeout=1": time.Second / 2,
		"timeout=0": 1, "timeout=-1": 0, "timeout=NaN": 0, "timeout=1e40": 0, "max=5": 0, "": 0,
	} {
		if got := keepalive.ServerLimit(http.Header{"Keep-Alive": {text}}); got != want {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func idle(name string, created, lastUsed time.Duration) keepalive.Idle[string] {
	return keepalive.Idle[string]{Link: name, Created: epoch.Add(-created), LastUsed: epoch.Add(-lastUsed)}
}

func TestUsableChecksLifetimeFromCreationAndIdlenessFromLastUse(t *testing.T) {
	limits := keepalive.Limits{Lifetime: 100, IdleTimeout: 10}
	for _, c := range []struct {
		created, lastUsed, server time.Duration
		want                      bool
	}{{99, 9, 0, true}, {100, 0, 0, false}, {50, 10, 0, false}, {50, 5, 5, false}, {50, 4, 5, true}, {50, 10, 50, false}} {
		entry := idle("", c.created, c.lastUsed)
		entry.ServerLimit = c.server
		if got := keepalive.Usable(entry, limits, epoch); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestInfiniteLimitsKeepAConnectionUsableForEver(t *testing.T) {
	if !keepalive.Usable(idle("", 1<<62, 1<<62), keepalive.Limits{}, epoch) {
		t.Error("expired")
	}
}

func TestTooOldByTheWallClockIsTooOld(t *testing.T) {
	before := time.Now()
	// No API moves the wall clock alone, so the monotonic reading is put back by hand.
	type layout struct {
		_         uint64
		monotonic int64
	}
	woken := before.Add(time.Hour)
	(*layout)(unsafe.Pointer(&woken)).monotonic -= int64(time.Hour)
	if woken.Sub(before) != 0 || woken.Round(0).Sub(before) != time.Hour {
		t.Fatal("time.Time's layout has changed")
	}
	if keepalive.Usable(keepalive.Idle[int]{Created: before, LastUsed: before}, keepalive.Limits{IdleTimeout: time.Minute}, woken) {
		t.Error("usable after an hour's sleep")
	}
}

func TestSweepSplitsInOrderAndLeavesItsInput(t *testing.T) {
	all := []keepalive.Idle[string]{idle("old", 200, 0), idle("a", 5, 5), idle("idle", 50, 50), idle("b", 1, 1)}
	given := append([]keepalive.Idle[string](nil), all...)
	usable, expired := keepalive.Sweep(given, keepalive.Limits{Lifetime: 100, IdleTimeout: 10}, epoch)
	want := [][]keepalive.Idle[string]{{all[1], all[3]}, {all[0], all[2]}, all}
	if diff := cmp.Diff(want, [][]keepalive.Idle[string]{usable, expired, given}); diff != "" {
		t.Error(diff)
	}
}

func ExampleSweep() {
	now := time.Now()
	usable, expired := keepalive.Sweep([]keepalive.Idle[string]{
		{Link: "fresh", Created: now, LastUsed: now},
		{Link: "stale", Created: now.Add(-time.Hour), LastUsed: now.Add(-time.Minute)},
	}, keepalive.Limits{IdleTimeout: 30 * time.Second}, now)
	fmt.Println(usable[0].Link, expired[0].Link)
	// Output: fresh stale
}
