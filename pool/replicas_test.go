package pool_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// cluster is three replicas behind one name, and a pool for them. A healthy replica answers with its number.
type cluster struct {
	*Replicas
	t       *testing.T
	proto   Protocol
	url     string
	pool    *pool.Transport
	servers []*Server
	dialer  *net.Dialer
	sockets Dialer
	dialed  record[string] // what Base.DialContext was called with
	tried   record[string] // the addresses that a socket was made for

	handlers sync.Map // by replica; none means healthy
}

func eachCluster(t *testing.T, test func(*testing.T, *cluster), protocols ...Protocol) {
	t.Helper()
	Each(t, func(t *testing.T, proto Protocol) { test(t, newCluster(t, proto)) }, protocols...)
}

func newCluster(t *testing.T, proto Protocol) *cluster {
	t.Helper()
	replicas, err := NewReplicas(3)
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Skip(err)
	}
	WantIs(t, err, nil)
	t.Cleanup(replicas.Close)
	c := &cluster{Replicas: replicas, t: t, proto: proto, url: replicas.URL(proto), servers: make([]*Server, 3)}
	for i := range c.servers {
		c.revive(i)
	}
	c.dialer = &net.Dialer{Resolver: c.DNS.Resolver(), Control: func(_, address string, _ syscall.RawConn) error {
		c.tried.add(address)
		return nil
	}}
	c.sockets.Next = c.dialer.DialContext
	c.pool = newPool(t)
	c.pool.Base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		c.dialed.add(address)
		return c.sockets.DialContext(ctx, network, address)
	}
	return c
}

func (c *cluster) revive(i int) {
	var err error
	c.servers[i], err = c.Serve(i, c.proto, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Replica", strconv.Itoa(i))
		stored, _ := c.handlers.Load(i)
		if handler, ok := stored.(http.HandlerFunc); ok {
			handler(w, r)
		}
	})
	WantIs(c.t, err, nil)
}

func (c *cluster) handle(i int, handler http.HandlerFunc) { c.handlers.Store(i, handler) }

func (c *cluster) heal(i int) { c.handlers.Delete(i) }

func (c *cluster) silence(i int) {
	err := c.Silence(i)
	if errors.Is(err, errors.ErrUnsupported) {
		c.t.Skip(err)
	}
	WantIs(c.t, err, nil)
}

// script hands replica i's connections to serve, before any handshake.
func (c *cluster) script(i int, serve func(*Conn)) {
	listener, err := c.Listen(i)
	WantIs(c.t, err, nil)
	ScriptOn(c.t, listener, Plain, serve)
}

// ask sends a POST, which the pool may not repeat, and returns the replica that answered.
func (c *cluster) ask() int {
	c.t.Helper()
	return c.replicaOf(c.pool.RoundTrip(Post(patiently(c.t), c.url, "")))
}

func (c *cluster) replicaOf(resp *http.Response, err error) int {
	c.t.Helper()
	WantIs(c.t, err, nil)
	_, _ = io.Copy(io.Discard, resp.Body)
	_ = resp.Body.Close()
	replica, err := strconv.Atoi(resp.Header.Get("Replica"))
	WantIs(c.t, err, nil)
	return replica
}

func (c *cluster) wantAnswersFrom(replicas ...int) {
	c.t.Helper()
	var got []int
	for range replicas {
		got = append(got, c.ask())
	}
	Equal(c.t, "the replicas that answered", got, replicas)
}

func (c *cluster) wantSetAside(n int) {
	c.t.Helper()
	Equal(c.t, "addresses set aside", int(c.pool.Stats().SetAside), n)
}

func (c *cluster) name() string { return net.JoinHostPort(ReplicaName, c.Port) }
