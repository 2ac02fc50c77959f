package pool_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// client has every layer over c's pool.
func (c *cluster) client(attemptTimeout time.Duration) *http.Client {
	transport := steady.New()
	transport.Pool.Base = c.pool.Base
	transport.Retry.AttemptTimeout = attemptTimeout
	c.t.Cleanup(transport.CloseIdleConnections)
	return transport.Client()
}

func TestARaceCrossesFromIPv6ToIPv4(t *testing.T) {
	for _, how := range []string{"silent", "refusing", "failing"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			eachCluster(t, func(t *testing.T, c *cluster) {
				address := net.JoinHostPort("::1", c.Port)
				listener, err := net.Listen("tcp", address)
				if err != nil {
					t.Skip(err)
				}
				defer Serve(listener, c.proto, answerStatus(503)).Stop()
				c.DNS.Set(ReplicaName, "::1", c.Hosts[1])
				c.dialer.ControlContext = func(ctx context.Context, _, to string, _ syscall.RawConn) error {
					c.tried.add(to)
					switch {
					case to != address || how == "failing":
						return nil
					case how == "silent":
						<-ctx.Done()
						return ctx.Err()
					}
					return syscall.ECONNREFUSED
				}
				client := c.client(0)
				Equal(t, "replica", c.replicaOf(client.Do(Get(patiently(t), c.url))), 1)
				Equal(t, "the first addresses tried", c.tried.all()[:2], []string{address, c.Address(1)})
				Equal(t, "replica", c.replicaOf(client.Do(Post(patiently(t), c.url, "pay"))), 1)
				Eventually(t, "no loser is left", func() bool { return c.sockets.Open() == 1 || how == "failing" })
			})
		})
	}
}

func TestAPOSTGetsPastABadAddressOnlyIfItCannotHaveArrivedThere(t *testing.T) {
	for name, test := range map[string]struct {
		spoil    func(*cluster)
		arrivals []int
	}{
		"silent":           {func(c *cluster) { c.silence(0) }, []int{0, 2}},
		"refusing":         {func(c *cluster) { c.Refuse(0) }, []int{0, 2}},
		"drops handshakes": {func(c *cluster) { c.script(0, func(*Conn) {}) }, []int{0, 2}},
		"holds handshakes": {func(c *cluster) { c.script(0, (*Conn).AwaitClose) }, []int{0, 2}},
		"503":              {func(c *cluster) { c.handle(0, answerStatus(503)) }, []int{1, 1}},
		"dies": {func(c *cluster) {
			c.handle(0, func(http.ResponseWriter, *http.Request) { c.servers[0].CloseClientConnections() })
		}, []int{1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachCluster(t, func(t *testing.T, c *cluster) {
				test.spoil(c)
				c.handle(1, func(w http.ResponseWriter, r *http.Request) {
					sent, _ := io.ReadAll(r.Body)
					_, _ = w.Write(sent)
				})
				client := c.client(0)
				echo, _ := Text(client.Do(Post(patiently(t), c.url, "pay")))
				Equal(t, "the first got through", echo == "pay", test.arrivals[0] == 0)
				Want(t, 200, "pay")(client.Do(Post(patiently(t), c.url, "pay")))
				Equal(t, "arrivals", []int{c.servers[0].Requests(), c.servers[1].Requests()}, test.arrivals)
			}, TLS, HTTP2)
		})
	}
}

func TestADeployOfASingleAddressIsFollowed(t *testing.T) {
	for name, retire := range map[string]func(*cluster){
		"silent":   func(c *cluster) { c.silence(0) },
		"refusing": func(c *cluster) { c.Refuse(0) },
		"503":      func(c *cluster) { c.handle(0, answerStatus(503)) },
		"hanging":  func(c *cluster) { c.handle(0, neverAnswer) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachCluster(t, func(t *testing.T, c *cluster) {
				t.Parallel()
				c.DNS.Set(ReplicaName, c.Hosts[0])
				client := c.client(2 * time.Second)
				Equal(t, "replica", c.replicaOf(client.Do(Get(patiently(t), c.url))), 0)
				c.DNS.Set(ReplicaName, c.Hosts[2])
				retire(c)
				Equal(t, "replica", c.replicaOf(client.Do(Get(patiently(t), c.url))), 2)
				Equal(t, "replica", c.replicaOf(client.Do(Post(patiently(t), c.url, "pay"))), 2)
			}, Plain, HTTP2)
		})
	}
}

func TestADialAsksForTheNameWhenEveryRememberedAddressIsSilent(t *testing.T) {
	eachCluster(t, func(t *testing.T, c *cluster) {
		t.Parallel()
		c.DNS.Set(ReplicaName, c.Hosts[:2]...)
		c.handle(0, answerStatus(503))
		c.wantAnswersFrom(0, 1)
		Eventually(t, "the failure has the name looked up", func() bool { return c.DNS.Lookups(ReplicaName) > 1 })
		c.DNS.Set(ReplicaName, c.Hosts[2])
		c.pool.CloseIdleConnections()
		c.silence(0)
		c.silence(1)
		Equal(t, "replica", c.replicaOf(c.pool.RoundTrip(Post(within(t, 8*time.Second), c.url, ""))), 2)
	}, Plain, HTTP2)
}
