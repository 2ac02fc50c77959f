package pool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestTheDialerGetsTheNameFirstAndTheServerAlwaysDoes(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.handle(0, answerStatus(503))
		c.handle(1, func(w http.ResponseWriter, r *http.Request) {
			if r.TLS != nil && r.TLS.ServerName != ReplicaName {
				t.Errorf("SNI is %q", r.TLS.ServerName)
			}
			Say(r.Host)(w, r)
		})
		c.wantAnswersFrom(0)
		Want(t, 200, c.name())(c.pool.RoundTrip(Get(t.Context(), c.url)))
		Equal(t, "the first call", c.dialed.all()[0], c.name())
	})
}

func TestACertificateForTheAddressAloneIsNotEnough(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		// The certificate is good for 127.0.0.1, and not for this name.
		const name = "replicas.test"
		listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", c.Port))
		if err != nil {
			t.Skip(err)
		}
		server := Serve(listener, c.proto, Say("ok"))
		defer server.Stop()
		c.DNS.Set(name, c.Hosts[0], "127.0.0.1")
		c.silence(0)
		for range 2 {
			err := <-start(c.pool, Get(patiently(t), strings.Replace(c.url, ReplicaName, name, 1)))
			if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
				t.Fatalf("got %v", err)
			}
		}
	}, TLS)
}

func TestADialerThatMapsTheNameIsNeverCalledWithAnAddress(t *testing.T) {
	type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)
	for name, mapping := range map[string]func(*testing.T, *cluster) dialFunc{
		"to another name": func(_ *testing.T, c *cluster) dialFunc {
			c.DNS.Set("other.example.com", c.Hosts...)
			return func(ctx context.Context, network, _ string) (net.Conn, error) {
				return c.dialer.DialContext(ctx, network, "other.example.com:"+c.Port)
			}
		},
		"to another port": func(_ *testing.T, c *cluster) dialFunc {
			c.url = c.proto.Scheme() + "://" + ReplicaName + ":1"
			return func(ctx context.Context, network, _ string) (net.Conn, error) {
				return c.dialer.DialContext(ctx, network, c.name())
			}
		},
		"to an address": func(_ *testing.T, c *cluster) dialFunc {
			return func(ctx context.Context, network, _ string) (net.Conn, error) {
				return c.dialer.DialContext(ctx, network, c.Address(0))
			}
		},
		"to an address that the name does not have": func(_ *testing.T, c *cluster) dialFunc {
			c.DNS.Set(ReplicaName, c.Hosts[1:]...)
			return func(ctx context.Context, network, _ string) (net.Conn, error) {
				_, _ = c.dialer.Resolver.LookupHost(ctx, ReplicaName)
				_, _ = c.dialer.Resolver.LookupIPAddr(ctx, ReplicaName)
				return c.dialer.DialContext(ctx, network, c.Address(0))
			}
		},
		"to a Unix socket": func(t *testing.T, c *cluster) dialFunc {
			dir, err := os.MkdirTemp("", "steady") // t.TempDir is too long for a socket's path.
			WantIs(t, err, nil)
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			listener, err := net.Listen("unix", filepath.Join(dir, "s"))
			WantIs(t, err, nil)
			t.Cleanup(Serve(listener, c.proto, c.servers[0].Config.Handler.ServeHTTP).Stop)
			return func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", listener.Addr().String())
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachCluster(t, func(t *testing.T, c *cluster) {
				c.sockets.Next = mapping(t, c)
				c.handle(0, answerStatus(503))
				for range 3 {
					c.wantAnswersFrom(0, 0)
					c.pool.CloseIdleConnections()
				}
				_, asked, _ := strings.Cut(c.url, "://")
				Equal(t, "the dialer's arguments", slices.Compact(c.dialed.all()), []string{asked})
			}, Plain, HTTP2)
		})
	}
}

func TestADialerThatRefusesAddressesGetsTheName(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		c.sockets.Next = func(ctx context.Context, network, address string) (net.Conn, error) {
			if address != c.name() {
				return nil, errors.New("not on the list of allowed hosts")
			}
			return c.dialer.DialContext(ctx, network, address)
		}
		c.handle(0, answerStatus(503))
		for range 3 {
			c.ask()
			c.ask()
			c.pool.CloseIdleConnections()
		}
		c.Refuse(0)
		c.wantAnswersFrom(1)
		for range 20 {
			c.ask()
		}
		Equal(t, "connections to the replica that works", c.servers[1].Accepted(), 1)
	})
}

func TestAFailedHandshakeIsAnErrorThoughTheDialerShowsNothingOfALiteralAddress(t *testing.T) {
	c := newCluster(t, TLS)
	c.sockets.Next = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != c.name() {
			return net.Dial(network, address)
		}
		return c.dialer.DialContext(ctx, network, address)
	}
	c.handle(0, answerStatus(503))
	c.script(1, func(*Conn) {})
	c.wantAnswersFrom(0)
	Eventually(t, "the third replica answers", func() bool {
		resp, err := c.pool.RoundTrip(Get(patiently(t), c.url))
		return err == nil && c.replicaOf(resp, err) == 2
	})
}

func TestAGuardInTheDialerHoldsInARace(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.silence(0)
		c.dialer.Control = func(_, address string, _ syscall.RawConn) error {
			if address == c.Address(1) {
				return errors.New("a private address")
			}
			return nil
		}
		c.wantAnswersFrom(2)
		Equal(t, "connections to the guarded address", c.servers[1].Accepted(), 0)
	})
}

func TestDialTLSContextGetsOnlyTheName(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		config := ClientTLS()
		config.NextProtos = []string{"h2", "http/1.1"}
		c.pool.Base.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			c.dialed.add(address)
			return (&tls.Dialer{NetDialer: c.dialer, Config: config}).DialContext(ctx, network, address)
		}
		c.handle(0, answerStatus(503))
		for range 3 {
			c.wantAnswersFrom(0, 0)
			c.pool.CloseIdleConnections()
		}
		Equal(t, "the dialer's arguments", slices.Compact(c.dialed.all()), []string{c.name()})
		Equal(t, "connections", c.servers[0].Accepted(), 3)
	}, TLS, HTTP2)
}

func TestBehindAProxyTheAddressesAreTheProxys(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		t.Parallel()
		origin, c := Start(t, proto, Say("ok")), newCluster(t, Plain)
		proxy := &relay{to: origin.Listener.Addr().String()}
		c.silence(0)
		c.script(1, proxy.serveHTTP)
		c.pool.Base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: c.name()})
		Want(t, 200, "ok")(c.pool.RoundTrip(Get(patiently(t), proto.Scheme()+"://origin.example.com:8000")))
		c.wantSetAside(1)
		Equal(t, "what the proxy was asked for", proxy.asked.all(), []string{"origin.example.com:8000"})
		Equal(t, "look-ups of the origin", c.DNS.Lookups("origin.example.com"), 0)
	})
}

func TestTheCallersHooksStillSeeTheLookupAndEachConnect(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.silence(0)
		var events record[string]
		ctx := httptrace.WithClientTrace(patiently(t), &httptrace.ClientTrace{
			DNSStart:     func(info httptrace.DNSStartInfo) { events.add(info.Host) },
			ConnectStart: func(_, address string) { events.add(address) },
		})
		Equal(t, "replica", c.replicaOf(c.pool.RoundTrip(Get(ctx, c.url))), 1)
		Equal(t, "events", events.all(), []string{ReplicaName, c.Address(0), c.Address(1)})
	})
}
