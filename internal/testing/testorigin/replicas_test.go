package testorigin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestDNSAnswersInItsOrderAndCounts(t *testing.T) {
	var dns DNS
	orders := [][]string{{"127.0.0.2", "127.0.0.3", "127.0.0.4"}, {"127.0.0.4", "127.0.0.2", "127.0.0.3"}, {"::1"}}
	for _, order := range orders {
		dns.Set("a.example.com", order...)
		got, err := dns.Resolver().LookupHost(t.Context(), "A.example.com.")
		WantIs(t, err, nil)
		Equal(t, "addresses", got, order)
	}
	Equal(t, "look-ups", dns.Lookups("a.example.com"), len(orders))
	_, err := dns.Resolver().LookupHost(t.Context(), "b.example.com")
	if failure, ok := errors.AsType[*net.DNSError](err); !ok || !failure.IsNotFound {
		t.Fatalf("an unknown name gave %v", err)
	}
}

func newReplicas(t *testing.T, n int) *Replicas {
	t.Helper()
	r, err := NewReplicas(n)
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		t.Skip(err)
	}
	WantIs(t, err, nil)
	t.Cleanup(r.Close)
	return r
}

func TestReplicasShareANameAndAPort(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		r := newReplicas(t, 3)
		for i, host := range r.Hosts {
			_, err := r.Serve(i, p, Say(host))
			WantIs(t, err, nil)
		}
		for i, host := range r.Hosts {
			resp := Want(t, http.StatusOK, host)(r.Base().RoundTrip(Get(t.Context(), r.URL(p))))
			Equal(t, "HTTP/2", resp.ProtoMajor == 2, p == HTTP2)
			r.Refuse(i)
		}
	})
}

func TestSilentReplicaNeitherAcceptsNorRefuses(t *testing.T) {
	r := newReplicas(t, 1)
	err := r.Silence(0)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	WantIs(t, err, nil)
	for range 3 {
		_, err := net.DialTimeout("tcp", r.Address(0), 50*time.Millisecond)
		if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("want a timeout, got %v", err)
		}
	}
	_, err = r.Serve(0, Plain, Say("back"))
	WantIs(t, err, nil)
	Want(t, http.StatusOK, "back")(r.Base().RoundTrip(Get(t.Context(), r.URL(Plain))))
}
