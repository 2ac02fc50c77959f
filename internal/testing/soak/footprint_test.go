package soak

import (
	"context"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// socketCounter finds the most sockets that were open at once to each address.
// It asks the sockets themselves, so that some can reach the client unwrapped.
type socketCounter struct {
	mu      sync.Mutex
	dialing map[string]int
	open    map[string][]*net.TCPConn
	peaks   map[string]int
	dials   int
}

func newSocketCounter() *socketCounter {
	return &socketCounter{dialing: map[string]int{}, open: map[string][]*net.TCPConn{}, peaks: map[string]int{}}
}

func (c *socketCounter) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c.mu.Lock()
	c.open[address] = slices.DeleteFunc(c.open[address], func(conn *net.TCPConn) bool { return conn.SetNoDelay(true) != nil })
	c.dialing[address]++
	c.dials++
	c.peaks[address] = max(c.peaks[address], len(c.open[address])+c.dialing[address])
	hidden := c.dials%4 == 0
	c.mu.Unlock()

	conn, err := new(net.Dialer).DialContext(ctx, network, address)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialing[address]--
	socket, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	c.open[address] = append(c.open[address], socket)
	if hidden {
		return struct{ net.Conn }{conn}, nil // No descriptor, as on Windows.
	}
	return conn, nil
}

// footprint is what the process holds.
type footprint struct{ Goroutines, Descriptors, HeapKiB int }

func measureFootprint() footprint {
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

// settle gives the process a minute to get back to before, and returns where it stands then.
func settle(before footprint, closeIdle func()) footprint {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		closeIdle()
		if after := measureFootprint(); after.within(before) || time.Now().After(deadline) {
			return after
		}
	}
}
