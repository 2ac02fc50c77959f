package soak

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
)

var (
	duration = flag.Duration("duration", 10*time.Second, "how long the load lasts")
	seed     = flag.Uint64("seed", 1, "seeds the callers' and the servers' choices")
	long     = flag.Bool("long", false, "put nginx and toxiproxy on the way")
	subject  = flag.String("client", "steady", "steady, or for comparison net/http or retryablehttp")
	worldDir = flag.String("world", "", "run the servers in this folder instead")
)

const (
	callers = 240
	limit   = 6
)

func TestMain(m *testing.M) {
	if flag.Parse(); *worldDir == "" {
		os.Exit(m.Run())
	}
	if err := runWorld(*worldDir); err != nil {
		log.Fatal(err)
	}
}

// tally is what the callers saw.
type tally struct{ requests, whole, failed, givenUp, misdelivered, short atomic.Int64 }

// socketCounter finds the most sockets that were open at once to any one address.
// It asks the sockets themselves, so that some can reach the client unwrapped.
type socketCounter struct {
	mu      sync.Mutex
	dialing map[string]int
	open    map[string][]*net.TCPConn
	dials   int
	peak    int
}

func (c *socketCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c.mu.Lock()
	c.open[address] = slices.DeleteFunc(c.open[address], func(conn *net.TCPConn) bool { return conn.SetNoDelay(true) != nil })
	c.dialing[address]++
	c.dials++
	c.peak = max(c.peak, len(c.open[address])+c.dialing[address])
	hidden := c.dials%4 == 0
	c.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialing[address]--
	if socket, ok := conn.(*net.TCPConn); ok {
		if c.open[address] = append(c.open[address], socket); hidden {
			return struct{ net.Conn }{conn}, nil // No descriptor, as on Windows.
		}
	}
	return conn, err
}

// footprint is what the process holds.
type footprint struct{ Goroutines, Descriptors, HeapKiB int }

func measure() footprint {
	var stats runtime.MemStats
	for range 3 {
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	descriptors, _ := os.ReadDir("/dev/fd")
	return footprint{runtime.NumGoroutine(), len(descriptors), int(stats.HeapAlloc >> 10)}
}

func (f footprint) within(before footprint) bool {
	const slackKiB = 1 << 10 // The runtime keeps the records of goroutines that have ended.
	return f.Goroutines <= before.Goroutines && f.Descriptors <= before.Descriptors && f.HeapKiB <= before.HeapKiB+slackKiB
}

func newSubject(t *testing.T, base *http.Transport) (client *http.Client, ours *steady.Transport) {
	client = &http.Client{Transport: base}
	switch *subject {
	case "steady":
		ours = steady.Install(client)
		ours.Retry.BaseDelay, ours.Pool.Logger = 10*time.Millisecond, slog.New(slog.DiscardHandler)
	case "retryablehttp":
		peer := retryablehttp.NewClient()
		peer.HTTPClient, peer.RetryMax, peer.RetryWaitMin, peer.Logger = client, 2, 10*time.Millisecond, nil
		client = peer.StandardClient()
	case "net/http":
	default:
		t.Fatalf("unknown client %q", *subject)
	}
	return client, ours
}

func TestSoak(t *testing.T) {
	urls, stopWorld := startWorld(t)
	sockets := &socketCounter{dialing: map[string]int{}, open: map[string][]*net.TCPConn{}}
	base := Base()
	base.DialContext, base.MaxConnsPerHost, base.MaxIdleConnsPerHost = sockets.dial, limit, limit
	client, ours := newSubject(t, base)
	before, end := measure(), time.Now().Add(*duration)

	var seen tally
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(*seed, uint64(caller)+1))
			for i := 0; time.Now().Before(end); i++ {
				seen.call(client, random, urls[random.IntN(len(urls))], fmt.Sprint(caller, "-", i))
			}
		})
	}
	running.Wait()

	after := measure()
	// net/http's timer for the health ping keeps a closed HTTP/2 connection in memory for 15 s.
	for patience := time.Now().Add(time.Minute); !after.within(before) && time.Now().Before(patience); after = measure() {
		client.CloseIdleConnections()
		base.CloseIdleConnections()
		time.Sleep(100 * time.Millisecond)
	}
	servers := stopWorld()
	t.Logf("%s for %v: %d requests: %d whole, %d failed, %d given up by their callers", *subject, *duration,
		seen.requests.Load(), seen.whole.Load(), seen.failed.Load(), seen.givenUp.Load())
	t.Logf("to the wrong caller %d, silently wrong or short %d, uploads garbled %d, POSTs doubled %d, most sockets to one origin %d",
		seen.misdelivered.Load(), seen.short.Load(), servers.Garbled, servers.Doubled, sockets.peak)
	t.Logf("before %+v, after %+v", before, after)
	if ours == nil {
		return
	}
	stats := ours.Pool.Stats()
	t.Logf("%+v %+v", stats, ours.Retry.Stats())
	Equal(t, "misdelivered, short, garbled, doubled", []int64{seen.misdelivered.Load(), seen.short.Load(), servers.Garbled, servers.Doubled}, []int64{0, 0, 0, 0})
	Equal(t, "most sockets to one origin", sockets.peak, limit)
	Equal(t, "open, idle, dialing, waiting, origins", []int{stats.Open, stats.Idle, stats.Dialing, stats.Waiting, len(ours.Pool.OriginStats())}, []int{0, 0, 0, 0, 0})
	Equal(t, "the process holds no more than before", after.within(before), true)
	Equal(t, "most requests succeeded, and faults were met", seen.whole.Load() > seen.requests.Load()/2 && seen.failed.Load() > 0, true)
}

func (seen *tally) call(client *http.Client, random *rand.Rand, url, id string) {
	size := func() int { return random.IntN([]int{100, 100, 100, 3000, 3000, 70_000, 300_000}[random.IntN(7)]) }
	method, want, upload := []string{"GET", "GET", "GET", "POST", "POST", "PUT", "DELETE"}[random.IntN(7)], size(), []byte(nil)
	var body io.Reader
	if strings.HasPrefix(method, "P") {
		upload = payload(id, size())
		if body = bytes.NewReader(upload); random.IntN(3) == 0 {
			body = &Body{Reader: body}
		}
	}
	patience, whim := 10*time.Second, random.IntN(20)
	if whim == 0 {
		patience = time.Duration(random.IntN(50_000)) * time.Microsecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()

	seen.requests.Add(1)
	resp, err := client.Do(NewRequest(ctx, method, fmt.Sprintf("%s/?id=%s&size=%d", url, id, want), body, "Sum", checksum(upload)))
	var got []byte
	if err == nil {
		defer resp.Body.Close()
		if named := resp.Header.Get("Id"); named != id && (named != "" || resp.StatusCode == 200) { // nginx's own errors name none.
			seen.misdelivered.Add(1)
		}
		if whim == 1 {
			_, _ = io.CopyN(io.Discard, resp.Body, int64(random.IntN(want+1)))
			seen.givenUp.Add(1)
			return
		}
		got, err = io.ReadAll(resp.Body)
	}
	switch {
	case err != nil && whim == 0:
		seen.givenUp.Add(1)
	case err != nil || resp.StatusCode != 200:
		seen.failed.Add(1)
	case checksum(got) != resp.Header.Get("Sum") || !bytes.Equal(got, payload(id, want)):
		seen.short.Add(1)
	default:
		seen.whole.Add(1)
	}
}
