// Package dial opens a connection to an origin the way an http.Transport is set
// to: its dialers, proxies, TLS and protocols.
package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/origin"
)

// Target is where to connect, and by which way.
type Target struct {
	Address   string // host:port of the origin
	Secure    bool
	Proxy     *url.URL // nil for none
	HTTP1Only bool
	Addresses *Addresses // of the first hop
	Probe     string     // an address to try first; if it fails before it is raced, so does the dial
	Avoid     string     // an address to use only if there is no other
}

// FirstHop returns the address that is dialed.
func (t Target) FirstHop() string {
	if t.Proxy != nil {
		return origin.Address(t.Proxy)
	}
	return t.Address
}

// Dialer is safe for concurrent use.
type Dialer struct {
	base     *http.Transport
	sessions tls.ClientSessionCache
}

// New returns a dialer with base's settings.
func New(base *http.Transport) *Dialer {
	const rememberedSessions = 256
	base.Clone() // Clone makes base settle whether it offers HTTP/2, as its first request would.
	return &Dialer{base: base, sessions: tls.NewLRUClientSessionCache(rememberedSessions)}
}

// SpeaksHTTP2 reports whether a socket that was dialed for target must be spoken to in HTTP/2.
func (d *Dialer) SpeaksHTTP2(sock *conn.Socket, target Target) bool {
	if sock.TLS != nil {
		return sock.TLS.NegotiatedProtocol == "h2"
	}
	return d.speaksHTTP2InTheClear(target)
}

// LikelyLimit guesses how many requests a first connection to target will carry at once.
func (d *Dialer) LikelyLimit(target Target) int {
	const usualStreamLimit = 100
	if d.speaksHTTP2InTheClear(target) {
		return usualStreamLimit
	}
	return 1
}

func (d *Dialer) speaksHTTP2InTheClear(target Target) bool {
	return !target.Secure && !target.HTTP1Only && PriorKnowledge(d.base)
}

// PriorKnowledge reports whether base speaks HTTP/2 on connections without TLS.
func PriorKnowledge(base *http.Transport) bool {
	return base.Protocols != nil && base.Protocols.UnencryptedHTTP2() && !base.Protocols.HTTP1()
}

// connect calls the dialer with address and trace, which may be nil, and shakes hands. dialed tells
// that the dialer returned a connection. A handshake that fails with a session ticket is tried again without.
func (d *Dialer) connect(ctx context.Context, trace *httptrace.ClientTrace, address string, target Target) (sock *conn.Socket, dialed bool, err error) {
	dialCtx := ctx
	if trace != nil {
		dialCtx = httptrace.WithClientTrace(ctx, trace)
	}
	tickets := &tickets{cache: d.sessions}
	for {
		raw, err := d.open(dialCtx, address, target)
		if err == nil && raw == nil {
			err = errors.New("net/http: Transport's dial hook returned (nil, nil)")
		}
		if err != nil {
			return nil, false, target.firstHopError(err)
		}
		sock = conn.NewSocket(raw)
		err = d.shakeHands(ctx, sock, target, tickets)
		if err == nil {
			tickets.succeeded()
			return sock, true, nil
		}
		_ = sock.Close()
		if ctx.Err() != nil || !tickets.withdraw() {
			return nil, true, err
		}
	}
}

func (d *Dialer) shakeHands(ctx context.Context, sock *conn.Socket, target Target, tickets *tickets) (err error) {
	client, isTLS := sock.Public().(*tls.Conn)
	switch {
	case !target.firstHopSecure():
	case !d.leavesTLSToUser(target):
		first := target
		first.HTTP1Only = target.HTTP1Only || target.Proxy != nil // CONNECT is written as HTTP/1.1.
		err = d.addTLS(ctx, sock, target.FirstHop(), first, tickets)
	case isTLS:
		err = d.handshake(ctx, sock, client)
	}
	if err != nil {
		return target.firstHopError(err)
	}
	if target.Proxy == nil || ProxyReads(target.Proxy, target.Secure) {
		return nil
	}
	if err := d.openTunnel(ctx, sock, target); err != nil || !target.Secure {
		return err
	}
	return d.addTLS(ctx, sock, target.Address, target, tickets)
}

func (t Target) firstHopSecure() bool {
	if t.Proxy != nil {
		return t.Proxy.Scheme == "https"
	}
	return t.Secure
}

func (t Target) firstHopError(err error) error {
	if t.Proxy != nil {
		return &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
	}
	return err
}

// leavesTLSToUser reports whether the dialer that applies takes care of TLS. It gets only the name.
func (d *Dialer) leavesTLSToUser(target Target) bool {
	return target.firstHopSecure() && (d.base.DialTLSContext != nil || d.base.DialTLS != nil) //nolint:staticcheck // Deprecated, and still honoured.
}

// open calls the dialer that applies.
//
//nolint:staticcheck // Dial and DialTLS are deprecated, and still honoured.
func (d *Dialer) open(ctx context.Context, address string, target Target) (net.Conn, error) {
	switch base, secure := d.base, target.firstHopSecure(); {
	case secure && base.DialTLSContext != nil:
		return base.DialTLSContext(ctx, "tcp", address)
	case secure && base.DialTLS != nil:
		return base.DialTLS("tcp", address)
	case base.DialContext != nil:
		return base.DialContext(ctx, "tcp", address)
	case base.Dial != nil:
		return base.Dial("tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// withoutZone drops an IPv6 zone from host:port. It means nothing to a proxy or a certificate.
func withoutZone(address string) string {
	if ip, err := netip.ParseAddrPort(address); err == nil {
		return netip.AddrPortFrom(ip.Addr().WithZone(""), ip.Port()).String()
	}
	return address
}
