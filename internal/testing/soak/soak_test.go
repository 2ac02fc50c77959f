package soak

import (
	"flag"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
)

var (
	duration   = flag.Duration("duration", 10*time.Second, "how long each load lasts")
	seed       = flag.Uint64("seed", 1, "seeds the callers' and the servers' choices")
	long       = flag.Bool("long", false, "put nginx and toxiproxy on the way to the faulty servers")
	clientName = flag.String("client", "steady", "steady, or for comparison net/http or retryablehttp")
	serversOf  = flag.String("servers", "", "run the servers of this scenario, and no test")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *serversOf == "" {
		os.Exit(m.Run())
	}
	if err := runServers(scenario(*serversOf), flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

// subject is the client under test. Its transport is nil unless it is steady, and only then is it held to anything.
type subject struct {
	client    *http.Client
	base      *http.Transport
	transport *steady.Transport
}

func newSubject(t *testing.T, base *http.Transport) subject {
	s := subject{client: &http.Client{Transport: base}, base: base}
	switch *clientName {
	case "steady":
		s.transport = steady.Install(s.client)
		s.transport.Retry.BaseDelay, s.transport.Pool.Logger = 10*time.Millisecond, slog.New(slog.DiscardHandler)
	case "retryablehttp":
		peer := retryablehttp.NewClient()
		peer.HTTPClient, peer.RetryMax, peer.RetryWaitMin, peer.Logger = s.client, 2, 10*time.Millisecond, nil
		s.client = peer.StandardClient()
	case "net/http":
	default:
		t.Fatalf("unknown client %q", *clientName)
	}
	return s
}

// soak runs the load, stops the servers, and checks what must hold under any fault.
func (s subject) soak(t *testing.T, servers *servers, callers int) {
	before := measureFootprint()
	seen := runCallers(s.client, servers.Origins, callers)
	after := settle(before, func() {
		s.client.CloseIdleConnections()
		s.base.CloseIdleConnections()
	})
	report := servers.stop(t)
	t.Logf("%s for %v: %v", *clientName, *duration, seen)
	t.Logf("at the servers: %+v", report)
	t.Logf("before %+v, after %+v", before, after)
	if s.transport == nil {
		t.SkipNow()
	}
	stats := s.transport.Pool.Stats()
	t.Logf("%+v %+v", stats, s.transport.Retry.Stats())
	Equal(t, "crossed, corrupt, hung", []int{seen[crossed], seen[corrupt], seen[hung]}, []int{0, 0, 0})
	Equal(t, "garbled uploads, doubled POSTs", []int{report.Garbled, report.Doubled}, []int{0, 0})
	Equal(t, "open, idle, dialing, waiting, origins", []int{stats.Open, stats.Idle, stats.Dialing, stats.Waiting, len(s.transport.Pool.OriginStats())}, []int{0, 0, 0, 0, 0})
	Equal(t, "the process holds no more than before", after.within(before), true)

	// A soak that got nothing through, or met no fault, would prove nothing.
	Equal(t, "successes outnumber failures", seen[intact] > seen[failedSafe]+seen[failedUnsafe], true)
	for _, fault := range servers.Faults {
		Equal(t, "the servers caused: "+string(fault), report.Faults[fault] > 0, true)
	}
}

func TestFaultyServers(t *testing.T) {
	const limit = 6
	servers, sockets, base := startServers(t, faultyServers), newSocketCounter(), Base()
	base.DialContext, base.MaxConnsPerHost, base.MaxIdleConnsPerHost = sockets.dial, limit, limit
	defer func() { t.Logf("most sockets at once: %v", sockets.peaks) }()
	newSubject(t, base).soak(t, servers, 240)
	for _, o := range servers.Origins {
		most := limit
		if o.Protocol == HTTP2 {
			most *= 2 // A connection that has drained for a second leaves the count.
		}
		if peak := sockets.peaks[o.Address]; peak > most {
			t.Errorf("%d sockets to %v at once, want at most %d", peak, o, most)
		}
	}
}

func TestReplicasThatDieAndFreeze(t *testing.T) {
	servers, base := startServers(t, nginxReplicas), Base()
	var dns DNS
	dns.Set(ReplicaName, replicaHosts...)
	base.DialContext = (&net.Dialer{Resolver: dns.Resolver()}).DialContext
	s := newSubject(t, base)
	if s.transport != nil {
		policy := &s.transport.Retry.Policy
		policy.HedgeAfter, policy.AttemptTimeout, policy.StallTimeout = 200*time.Millisecond, time.Second, time.Second
	}
	s.soak(t, servers, 48)
	Equal(t, "hedges won", s.transport.Retry.Stats().HedgesWon > 0, true)
}
