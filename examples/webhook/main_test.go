//go:build linux

package main

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"code.dny.dev/ssrf"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// The servers of a network, by index. The guard is told that the first two are public.
const (
	public = iota
	secondPublic
	private
)

// network is three loopback addresses that share a port. The private one must never get a connection.
type network struct {
	*Replicas
	transport *steady.Transport
}

func newNetwork(t *testing.T) network {
	replicas, err := NewReplicas(3)
	WantIs(t, err, nil)
	t.Cleanup(replicas.Close)
	n := network{Replicas: replicas}
	guard := ssrf.New(
		ssrf.WithPorts(netip.MustParseAddrPort(n.Address(public)).Port()),
		ssrf.WithAllowedV4Prefixes(netip.MustParsePrefix(n.Hosts[public]+"/32"), netip.MustParsePrefix(n.Hosts[secondPublic]+"/32")))
	n.transport = guarded(&net.Dialer{Resolver: n.DNS.Resolver()}, guard)
	n.transport.Retry.BaseDelay = time.Millisecond

	inside := n.serve(t, private, Say("secret"))
	t.Cleanup(func() {
		n.transport.CloseIdleConnections()
		// An unguarded client gets in, and behind any connection that came before it.
		Want(t, 200, "secret")(Base().RoundTrip(Get(context.Background(), inside.URL)))
		Equal(t, "connections to the private server", inside.Accepted(), 1)
	})
	return n
}

func (n network) serve(t *testing.T, i int, handler http.HandlerFunc) *Server {
	server, err := n.Serve(i, Plain, handler)
	WantIs(t, err, nil)
	return server
}

// named returns a URL whose host resolves to these servers, in order.
func (n network) named(name string, servers ...int) string {
	var hosts []string
	for _, i := range servers {
		hosts = append(hosts, n.Hosts[i])
	}
	n.DNS.Set(name, hosts...)
	return "http://" + net.JoinHostPort(name, n.Port)
}

func (n network) deliver(t *testing.T, url string) (status string, attempts int, err error) {
	ctx, tracker := retry.Track(t.Context())
	status, err = deliver(ctx, n.transport.Client(), url, "evt-1", "{}")
	return status, tracker.Attempts(), err
}

// This test comes first, since net/http reads the environment once in a process.
func TestAProxyInTheEnvironmentIsNoWayAround(t *testing.T) {
	n := newNetwork(t)
	proxy := n.serve(t, public, Say("proxied"))
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "none.test")
	_, _, err := n.deliver(t, n.named("hook.test", private))
	WantIs(t, err, ssrf.ErrProhibitedIP)
	Equal(t, "connections to the proxy", proxy.Accepted(), 0)
}

func TestAPublicReceiverGetsItsEventAndItsRetries(t *testing.T) {
	n := newNetwork(t)
	var server *Server
	server = n.serve(t, public, func(w http.ResponseWriter, _ *http.Request) {
		if server.Requests() == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	status, attempts, err := n.deliver(t, n.named("hook.test", public))
	WantIs(t, err, nil)
	Equal(t, "status", status, "200 OK")
	Equal(t, "attempts", attempts, 2)
}

func TestARefusalIsNotRetried(t *testing.T) {
	n := newNetwork(t)
	otherPort := Start(t, Plain, Say("secret"))
	for url, refusal := range map[string]error{
		"http://" + n.Address(private):                       ssrf.ErrProhibitedIP,
		"http://[::ffff:" + n.Hosts[private] + "]:" + n.Port: ssrf.ErrProhibitedIP,
		n.named("hook.test", private):                        ssrf.ErrProhibitedIP,
		otherPort.URL:                                        ssrf.ErrProhibitedPort,
	} {
		_, attempts, err := n.deliver(t, url)
		WantIs(t, err, refusal)
		Equal(t, "attempts for "+url, attempts, 1)
	}
	Equal(t, "connections to the other port", otherPort.Accepted(), 0)
}

func TestTheGuardHoldsAcrossRedirects(t *testing.T) {
	n := newNetwork(t)
	n.transport.Redirect.Policy = redirect.AnyHost(10)
	server := n.serve(t, public, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("to"), http.StatusTemporaryRedirect)
	})
	for _, target := range []string{"http://" + n.Address(private), n.named("inside.test", private)} {
		_, _, err := n.deliver(t, server.URL+"?to="+url.QueryEscape(target))
		WantIs(t, err, ssrf.ErrProhibitedIP)
	}
	Equal(t, "requests to the public server", server.Requests(), 2)
}

func TestTheGuardHoldsWhenANameChangesItsAddress(t *testing.T) {
	n := newNetwork(t)
	n.serve(t, public, func(w http.ResponseWriter, r *http.Request) {
		n.named("hook.test", private)
		w.Header().Set("Connection", "close")
		http.Redirect(w, r, "/inside", http.StatusTemporaryRedirect)
	})
	_, _, err := n.deliver(t, n.named("hook.test", public))
	WantIs(t, err, ssrf.ErrProhibitedIP)
}

func TestTheGuardHoldsWhenABadAddressIsLeft(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, network){
		"in a raced dial":            func(t *testing.T, n network) { WantIs(t, n.Silence(public), nil) },
		"after a refused connection": func(_ *testing.T, n network) { n.Refuse(public) },
		"after a 503": func(t *testing.T, n network) {
			n.serve(t, public, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNetwork(t)
			spoil(t, n)
			n.serve(t, secondPublic, Say("thanks"))
			status, _, err := n.deliver(t, n.named("hook.test", public, private, secondPublic))
			WantIs(t, err, nil)
			Equal(t, "status", status, "200 OK")
		})
	}
}
