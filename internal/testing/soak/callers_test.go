package soak

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// outcome is how one call ended.
type outcome string

const (
	intact       outcome = "intact"
	abandoned    outcome = "abandoned"             // by its caller, on purpose
	failedSafe   outcome = "failed-repeatable"     // with an error or a status, though it could be sent again
	failedUnsafe outcome = "failed-unrepeatable"   // a POST, or a body that can be read only once
	hung         outcome = "hung"                  // until the deadline, which no fault lasts to
	crossed      outcome = "crossed"               // got another request's response
	corrupt      outcome = "silently-short-or-bad" // and reported no error
)

// runCallers keeps callers busy for the soak's duration, and counts the outcomes.
func runCallers(client *http.Client, origins []origin, callers int) map[outcome]int {
	seen, end := map[outcome]int{}, time.Now().Add(*duration)
	var mu sync.Mutex
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(*seed, uint64(caller)+1))
			for i := 0; time.Now().Before(end); i++ {
				result := call(client, random, origins[random.IntN(len(origins))].url(), fmt.Sprint(caller, "-", i))
				mu.Lock()
				seen[result]++
				mu.Unlock()
			}
		})
	}
	running.Wait()
	return seen
}

// call sends a request of a random method and size, and now and then cancels it or closes its body early.
func call(client *http.Client, random *rand.Rand, url, id string) outcome {
	size := func() int { return random.IntN([]int{100, 100, 100, 3000, 3000, 70_000, 300_000}[random.IntN(7)]) }
	method, want, failed := []string{"GET", "GET", "GET", "POST", "POST", "PUT", "DELETE"}[random.IntN(7)], size(), failedSafe
	var upload []byte
	var body io.Reader
	if strings.HasPrefix(method, "P") {
		upload = payload(id, size())
		body = bytes.NewReader(upload)
		if random.IntN(3) == 0 {
			body, failed = &testorigin.Body{Reader: body}, failedUnsafe
		}
	}
	if method == "POST" {
		failed = failedUnsafe
	}
	patience, expired, closeEarly := time.Minute, hung, false
	switch random.IntN(20) {
	case 0:
		patience, expired = time.Duration(random.IntN(50_000))*time.Microsecond, abandoned
	case 1:
		closeEarly = true
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()

	resp, err := client.Do(testorigin.NewRequest(ctx, method, fmt.Sprintf("%s/?id=%s&size=%d", url, id, want), body, "Sum", checksum(upload)))
	var got []byte
	if err == nil {
		defer resp.Body.Close()
		if named := resp.Header.Get("Id"); named != id && (named != "" || resp.StatusCode == 200) { // nginx's own errors name none.
			return crossed
		}
		if closeEarly {
			_, _ = io.CopyN(io.Discard, resp.Body, int64(random.IntN(want+1)))
			return abandoned
		}
		got, err = io.ReadAll(resp.Body)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return expired
	case err != nil || resp.StatusCode != 200:
		return failed
	case checksum(got) != resp.Header.Get("Sum") || !bytes.Equal(got, payload(id, want)):
		return corrupt
	}
	return intact
}
