package pool_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
)

// The runtime's monitor sleeps while a process is idle, and a system call that
// bypasses the scheduler does not wake it. The client needs a process of its
// own here, since a server's calls would.
func TestGoroutinesAreStillPreemptedAfterAResponseWokeTheProcess(t *testing.T) {
	const variable = "STEADY_TEST_PREEMPT_URL"
	if url := os.Getenv(variable); url != "" {
		requestThenSpin(t, url)
		return
	}
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		delay, _ := time.ParseDuration(r.URL.RawQuery)
		time.Sleep(delay)
		Say("ok")(w, r)
	})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	client := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	client.Env = append(os.Environ(), variable+"="+server.URL, "GOMAXPROCS=1", "GOGC=off")
	if output, err := client.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func requestThenSpin(t *testing.T, url string) {
	p := newPool(t)
	for _, delay := range []string{"0", "3ms", "50ms"} {
		for range 100 {
			getOK(t, p, url)
		}
		getOK(t, p, url+"?"+delay)
		var preempted atomic.Bool
		go preempted.Store(true)
		for !preempted.Load() { //nolint:revive // Only the monitor can end this loop.
		}
	}
}
