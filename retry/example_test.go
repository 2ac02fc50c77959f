package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/steady/steady/retry"
)

// failsOnce starts a server that leaves its first request to fail, and answers the others.
func failsOnce(fail http.HandlerFunc) *httptest.Server {
	var failed atomic.Bool
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !failed.Swap(true) {
			fail(w, r)
			return
		}
		fmt.Fprint(w, `{"ok":true}`)
	}))
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func ExampleClient_DoJSON() {
	server := failsOnce(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	defer server.Close()

	client := retry.NewClient(nil)
	client.BaseDelay = 10 * time.Millisecond
	ctx, tracker := retry.Track(context.Background())
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		log.Panic(err)
	}
	body, err := client.DoJSON(req, 1<<20)
	fmt.Println(string(body), err, "attempts:", tracker.Attempts())
	// Output: {"ok":true} <nil> attempts: 2
}

// AttemptTimeout gives up on an attempt that hangs, and tries again at once.
func ExamplePolicy_attemptTimeout() {
	server := failsOnce(hang)
	defer server.Close()

	transport := retry.New(http.DefaultTransport)
	transport.AttemptTimeout = 500 * time.Millisecond
	resp, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

// StallTimeout ends a body that has gone silent, however long a lively one may take.
func ExamplePolicy_stallTimeout() {
	server := failsOnce(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		hang(w, r)
	})
	defer server.Close()

	transport := retry.New(http.DefaultTransport)
	transport.StallTimeout = 50 * time.Millisecond
	resp, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	fmt.Println(errors.Is(err, retry.ErrStalled))
	// Output: true
}

// HedgeAfter sends a slow request once more, and takes the first good answer.
func ExamplePolicy_hedgeAfter() {
	server := failsOnce(hang)
	defer server.Close()

	transport := retry.New(http.DefaultTransport)
	transport.HedgeAfter = 50 * time.Millisecond
	resp, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "hedges:", transport.Stats().Hedges)
	// Output: 200 OK hedges: 1
}

// This API tells when its rate limit resets, in seconds since 1970.
func ExamplePolicy_retryAfter() {
	server := failsOnce(func(w http.ResponseWriter, _ *http.Request) {
		now := time.Now()
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		w.Header().Set("X-RateLimit-Reset", strconv.FormatInt(now.Unix()+1, 10))
		w.WriteHeader(http.StatusTooManyRequests)
	})
	defer server.Close()

	client := retry.NewClient(nil)
	client.MaxDelay = time.Minute // A longer pause is not waited for.
	client.RetryAfter = func(resp *http.Response) (time.Duration, bool) {
		reset, err := strconv.ParseInt(resp.Header.Get("X-RateLimit-Reset"), 10, 64)
		if err != nil {
			return 0, false
		}
		now, err := http.ParseTime(resp.Header.Get("Date")) // The server's clock, not ours.
		return time.Unix(reset, 0).Sub(now), err == nil
	}
	ctx, tracker := retry.Track(context.Background())
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		log.Panic(err)
	}
	body, err := client.DoJSON(req, 1<<20)
	fmt.Println(string(body), err, "paused:", tracker.Paused())
	// Output: {"ok":true} <nil> paused: 1s
}

func ExampleTracker_History() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()

	client := retry.NewClient(nil)
	client.BaseDelay, client.Jitter = 10*time.Millisecond, 0
	ctx, tracker := retry.Track(context.Background())
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		log.Panic(err)
	}
	if _, err := client.DoJSON(req, 1<<20); err != nil {
		for _, attempt := range tracker.History() {
			fmt.Println(attempt.StatusCode, "paused", attempt.Paused)
		}
		fmt.Println(tracker.GaveUp())
	}
	// Output:
	// 502 paused 10ms
	// 502 paused 20ms
	// 502 paused 0s
	// retry: no retries left
}
