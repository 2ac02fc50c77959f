//go:build unix && !aix

package socket

import (
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steady/steady/internal/testing/testorigin"
)

// connected returns a socket, its descriptor and its peer.
func connected(t *testing.T) (conn net.Conn, fd uintptr, peer *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testorigin.WantIs(t, err, nil)
	defer listener.Close()
	conn, err = net.Dial("tcp", listener.Addr().String())
	testorigin.WantIs(t, err, nil)
	peer, err = listener.AcceptTCP()
	testorigin.WantIs(t, err, nil)
	t.Cleanup(func() { _, _ = conn.Close(), peer.Close() })
	testorigin.WantIs(t, descriptorOf(conn).raw.Control(func(own uintptr) { fd = own }), nil)
	return conn, fd, peer
}

func TestABatchTellsEachSocketsOwnState(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	spoilers := []func(*net.TCPConn){
		nil,
		func(peer *net.TCPConn) { _, _ = io.WriteString(peer, "x") },
		func(peer *net.TCPConn) { _ = peer.CloseWrite() },
		nil,
		func(peer *net.TCPConn) { _, _ = peer.SetLinger(0), peer.Close() },
	}
	var fds []uintptr
	var want []bool
	for i := range 3*largestBatch + 2 {
		_, fd, peer := connected(t)
		spoil := spoilers[i%len(spoilers)]
		if fds, want = append(fds, fd), append(want, spoil == nil); spoil != nil {
			spoil(peer)
			testorigin.Eventually(t, "it has arrived", func() bool {
				ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				return ready > 0
			})
		}
	}
	synctest.Test(t, func(t *testing.T) { // The clock stands still, so no check grows stale.
		var batcher Batcher
		var callers sync.WaitGroup
		got := make([]bool, len(fds))
		for i, fd := range fds {
			callers.Go(func() { got[i] = batcher.findsEmpty(fd) })
		}
		callers.Wait()
		testorigin.Equal(t, "empty", got, want)
	})
}

func TestABatchsCheckCountsOnlyWhileItIsFreshAndOnlyForThoseWhoCameBefore(t *testing.T) {
	_, fd, _ := connected(t)
	synctest.Test(t, func(t *testing.T) {
		var batcher Batcher
		first, _ := batcher.join(fd)
		second, place := batcher.join(fd)
		testorigin.Equal(t, "shared, and before the check", []bool{first == second, first.vouchesFor(place)}, []bool{true, false})
		time.Sleep(time.Millisecond)
		batcher.close(first)
		late, _ := batcher.join(fd)
		testorigin.Equal(t, "shared with a latecomer", late == first, false)
		time.Sleep(freshFor - time.Nanosecond)
		testorigin.Equal(t, "fresh", first.vouchesFor(place), true)
		time.Sleep(time.Nanosecond)
		testorigin.Equal(t, "stale", first.vouchesFor(place), false)
	})
}

// ResponseHeaderTimeout starts when a request leaves, and must not count its time in a batch.
func TestARequestLeavesOnlyOnceTheReadyGoroutinesHaveRun(t *testing.T) {
	const tries = 20
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var afterOthers int
	for range tries {
		conn, _, peer := connected(t)
		go io.CopyN(peer, peer, 1) //nolint:errcheck // Ask waits for this echo.
		var ran atomic.Bool
		go ran.Store(true)
		n, err := New(conn).Ask([]byte("?"), new(Batcher), func() {
			if ran.Load() {
				afterOthers++
			}
		})
		testorigin.WantIs(t, err, nil)
		testorigin.Equal(t, "written", n, 1)
	}
	if afterOthers <= tries/2 { // Now and then the scheduler lets the request go first.
		t.Errorf("only %d of %d left after the others", afterOthers, tries)
	}
}
