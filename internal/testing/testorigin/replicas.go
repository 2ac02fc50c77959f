package testorigin

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
)

// ReplicaName is the host name of every [Replicas].
const ReplicaName = "replicas.example.com"

// Replicas is one port on several loopback addresses, from 127.0.0.2 up, behind
// [ReplicaName]. Until it is told what to do, a replica takes connections and
// says nothing. Its methods that change a replica are for one goroutine.
type Replicas struct {
	DNS   DNS      // resolves ReplicaName to Hosts, until it is told otherwise
	Hosts []string // the IP address of each replica
	Port  string

	unused []*net.TCPListener // nil once a replica has been given a role
	stop   []func()
}

// NewReplicas finds a port that is free on n addresses.
func NewReplicas(n int) (*Replicas, error) {
	var err error
	for range 20 {
		r := &Replicas{Port: "0"}
		if err = r.reserve(n); err == nil {
			r.DNS.Set(ReplicaName, r.Hosts...)
			return r, nil
		}
		r.Close()
	}
	return nil, fmt.Errorf("one port on %d loopback addresses: %w", n, err)
}

func (r *Replicas) reserve(n int) error {
	for i := range n {
		r.Hosts = append(r.Hosts, "127.0.0."+strconv.Itoa(i+2))
		listener, err := listenTCP(r.Address(i))
		if err != nil {
			return err
		}
		_, r.Port, _ = net.SplitHostPort(listener.Addr().String())
		r.unused = append(r.unused, listener)
		r.stop = append(r.stop, func() { _ = listener.Close() })
	}
	return nil
}

// Address returns replica i's IP address and port.
func (r *Replicas) Address(i int) string { return net.JoinHostPort(r.Hosts[i], r.Port) }

// URL returns the origin that the replicas share.
func (r *Replicas) URL(p Protocol) string {
	return p.Scheme() + "://" + net.JoinHostPort(ReplicaName, r.Port)
}

// Base returns a new transport like [Base] that resolves names with r.DNS.
func (r *Replicas) Base() *http.Transport {
	base := Base()
	base.DialContext = (&net.Dialer{Resolver: r.DNS.Resolver()}).DialContext
	return base
}

// Listen ends whatever replica i was doing, and returns a listener on its address.
func (r *Replicas) Listen(i int) (*net.TCPListener, error) {
	if listener := r.unused[i]; listener != nil {
		r.unused[i] = nil
		return listener, nil
	}
	r.Refuse(i)
	listener, err := listenTCP(r.Address(i))
	if err != nil {
		return nil, err
	}
	r.stop[i] = func() { _ = listener.Close() }
	return listener, nil
}

// Serve makes replica i a new server. Each tune may change the server before it starts.
func (r *Replicas) Serve(i int, p Protocol, handler http.HandlerFunc, tune ...func(*http.Server)) (*Server, error) {
	listener, err := r.Listen(i)
	if err != nil {
		return nil, err
	}
	s := Serve(listener, p, handler, tune...)
	r.stop[i] = s.Stop
	return s, nil
}

// Silence makes replica i drop every SYN, as a host that is gone does. It needs Linux.
func (r *Replicas) Silence(i int) error {
	listener, err := r.Listen(i)
	if err != nil {
		return err
	}
	filler, err := fillBacklog(listener)
	if err != nil {
		return err
	}
	r.stop[i] = func() {
		_ = listener.Close()
		_ = filler.Close()
	}
	return nil
}

// Refuse stops replica i, so that connections to it are refused.
func (r *Replicas) Refuse(i int) {
	r.stop[i]()
	r.unused[i], r.stop[i] = nil, func() {}
}

// Close stops every replica.
func (r *Replicas) Close() {
	for i := range r.stop {
		r.Refuse(i)
	}
}

func listenTCP(address string) (*net.TCPListener, error) {
	local, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	return net.ListenTCP("tcp", local)
}
