package pool_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
)

type addressedConn struct {
	net.Conn
	remote netip.AddrPort
}

func (c addressedConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// twoAddresses acts as a net.Dialer would if every name had two addresses, with
// these transports behind them. Unlike one, it works under synctest.
func twoAddresses(first, second *http.Transport, lookups *record[time.Time]) *http.Transport {
	ips := []net.IPAddr{{IP: net.IPv4(127, 0, 0, 2)}, {IP: net.IPv4(127, 0, 0, 3)}}
	base := first.Clone()
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		trace := httptrace.ContextClientTrace(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			DNSStart: func(httptrace.DNSStartInfo) {}, DNSDone: func(httptrace.DNSDoneInfo) {},
			ConnectStart: func(_, _ string) {}, ConnectDone: func(_, _ string, _ error) {},
		}))
		host, port, _ := net.SplitHostPort(address)
		if net.ParseIP(host) == nil {
			lookups.add(time.Now())
			trace.DNSStart(httptrace.DNSStartInfo{Host: host})
			trace.DNSDone(httptrace.DNSDoneInfo{Addrs: ips})
			host = ips[0].String()
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		address, server := net.JoinHostPort(host, port), first
		if host == ips[1].String() {
			server = second
		}
		trace.ConnectStart(network, address)
		conn, err := server.DialContext(ctx, network, address)
		trace.ConnectDone(network, address, err)
		if err != nil {
			return nil, err
		}
		return addressedConn{conn, netip.MustParseAddrPort(address)}, nil
	}
	return base
}

// secondsBetween returns the gaps between times, rounded down.
func secondsBetween(times []time.Time) (gaps []int) {
	for i := 1; i < len(times); i++ {
		gaps = append(gaps, int(times[i].Sub(times[i-1])/time.Second))
	}
	return gaps
}

func TestTheTimeAsideDoublesToThirtySecondsUntilAGoodAnswer(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var failures, lookups record[time.Time]
		var healthy atomic.Bool
		p := over(t, twoAddresses(serve(func(w http.ResponseWriter, _ *http.Request) {
			if !healthy.Load() {
				failures.add(time.Now())
				w.WriteHeader(503)
			}
		}), serve(Say("")), &lookups))
		askFor := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(300 * time.Millisecond) {
				WantIs(t, <-start(p, Get(t.Context(), "http://a")), nil)
				p.CloseIdleConnections()
			}
		}
		askFor(100 * time.Second)
		Equal(t, "seconds aside", secondsBetween(failures.all()), []int{1, 2, 4, 8, 16, 30, 30})

		healthy.Store(true)
		askFor(time.Minute)
		earlier := len(failures.all())
		healthy.Store(false)
		askFor(5 * time.Second)
		Equal(t, "seconds aside after a good answer", secondsBetween(failures.all()[earlier:]), []int{1, 2})
	})
}

func TestWhileKeptConnectionsServeOnlyARequestThatIsSafeToRepeatProbes(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := over(t, twoAddresses(serve(answerStatus(503)), serve(Say("ok")), new(record[time.Time])))
		Want(t, 503, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		getOK(t, p, "http://a")
		time.Sleep(2 * time.Second)
		Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), "http://a", "pay")))
		Want(t, 503, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		getOK(t, p, "http://a")
	})
}

func TestFailuresThatComeTogetherCountOnce(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var failures, lookups record[time.Time]
		p := over(t, twoAddresses(serve(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(10 * time.Millisecond)
			failures.add(time.Now())
			w.WriteHeader(503)
		}), serve(Say("")), &lookups))
		burst(t, 8, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		together := len(failures.all())
		time.Sleep(1500 * time.Millisecond)
		burst(t, 8, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, "probes after the first second", len(failures.all())-together, 1)
	})
}

func TestAProbeWhoseCallerLeavesIsFollowedByAnother(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var requests atomic.Int32
		p := over(t, twoAddresses(serve(func(w http.ResponseWriter, r *http.Request) {
			switch requests.Add(1) {
			case 1:
				w.WriteHeader(503)
			case 2:
				neverAnswer(w, r)
			}
		}), serve(Say("")), new(record[time.Time])))
		for range 60 {
			_, _ = Text(p.RoundTrip(Get(within(t, 100*time.Millisecond), "http://a")))
			time.Sleep(time.Second)
		}
		wantAtLeast(t, "requests to the first address", requests.Load(), 3)
	})
}

func TestDuringAnOutageTheNameIsResolvedAtMostOnceASecond(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var lookups record[time.Time]
		p := over(t, twoAddresses(serve(answerStatus(503)), serve(answerStatus(503)), &lookups))
		for range 500 {
			WantIs(t, <-start(p, Get(t.Context(), "http://a")), nil)
			time.Sleep(20 * time.Millisecond)
		}
		dials := int(p.Stats().Dials)
		wantAtMost(t, "dials", dials, 2)
		wantAtMost(t, "look-ups in ten seconds", len(lookups.all()), dials+10)
		wantAtLeast(t, "look-ups in ten seconds", len(lookups.all()), dials+1)
	})
}

func TestADialDoesNotTrustAddressesThatWereResolvedLongAgo(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var lookups record[time.Time]
		var lookupsAtLastRequest atomic.Int32
		answer := func(status int) http.HandlerFunc {
			return func(w http.ResponseWriter, _ *http.Request) {
				lookupsAtLastRequest.Store(int32(len(lookups.all())))
				w.WriteHeader(status)
			}
		}
		p := over(t, twoAddresses(serve(answer(503)), serve(answer(200)), &lookups))
		Want(t, 503, "")(p.RoundTrip(Get(t.Context(), "http://a")))
		time.Sleep(time.Hour) // By now the addresses may be somebody else's.
		lookups.clear()
		WantIs(t, <-start(p, Get(t.Context(), "http://a")), nil)
		wantAtLeast(t, "look-ups before the request was sent", lookupsAtLastRequest.Load(), 1)
	})
}

func TestASlowConnectIsNotRacedBeforeAQuarterOfASecond(t *testing.T) {
	for delay, want := range map[time.Duration]string{240 * time.Millisecond: "first", 260 * time.Millisecond: "second"} {
		eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
			p := over(t, twoAddresses(slowDials(serve(Say("first")), delay), serve(Say("second")), new(record[time.Time])))
			Want(t, 200, want)(p.RoundTrip(Get(t.Context(), "http://a")))
		})
	}
}

func TestADialThatWasRacedMayStillWin(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		first, second := slowDials(serve(Say("first")), 400*time.Millisecond), slowDials(serve(Say("second")), 400*time.Millisecond)
		p := over(t, twoAddresses(first, second, new(record[time.Time])))
		Want(t, 200, "first")(p.RoundTrip(Get(t.Context(), "http://a")))
		Equal(t, "set aside, on a network that is only far away", p.Stats().SetAside, 0)
	})
}

func TestWhatIsRememberedOfBadAddressesIsBounded(t *testing.T) {
	const origins = 10_000
	refusing := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
	}}
	var lookups record[time.Time]
	p := over(t, twoAddresses(refusing, refusing, &lookups))
	heapAfter := func(wave string) int {
		for i := range origins {
			WantIs(t, <-start(p, Get(t.Context(), fmt.Sprintf("http://%s%d", wave, i))), net.ErrClosed)
		}
		lookups.clear()
		return liveHeap()
	}
	before := heapAfter("a")
	wantAtLeast(t, "set aside", p.Stats().SetAside, origins)
	wantAtMost(t, "the heap's growth", heapAfter("b")-before, 512<<10)
}
