// Package dial opens a connection to an origin the way an http.Transport is set
// to: its dialers, proxies, TLS and protocols.
package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/internal/socket"
)

// Target is where to connect, and by which way.
type Target struct {
	Address   string // host:port of the origin
	Secure    bool
	Proxy     *url.URL // nil for none
	HTTP1Only bool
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

// Dial returns a connection that is ready for a request, and whether that must be HTTP/2.
func (d *Dialer) Dial(ctx context.Context, target Target) (conn *socket.Conn, http2 bool, err error) {
	if conn, err = d.dialFirstHop(ctx, target); err != nil {
		if target.Proxy != nil {
			err = &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
		}
		return nil, false, err
	}
	if target.Proxy != nil {
		if err = d.crossProxy(ctx, conn, target); err != nil {
			_ = conn.Close()
			return nil, false, err
		}
	}
	if conn.TLS != nil {
		return conn, conn.TLS.NegotiatedProtocol == "h2", nil
	}
	return conn, !target.Secure && !target.HTTP1Only && PriorKnowledge(d.base), nil
}

// PriorKnowledge reports whether base speaks HTTP/2 on connections without TLS.
func PriorKnowledge(base *http.Transport) bool {
	return base.Protocols != nil && base.Protocols.UnencryptedHTTP2() && !base.Protocols.HTTP1()
}

func (d *Dialer) dialFirstHop(ctx context.Context, target Target) (*socket.Conn, error) {
	secure := target.Secure
	if target.Proxy != nil {
		secure = target.Proxy.Scheme == "https"
	}
	dialed, withTLS, err := d.open(ctx, target.FirstHop(), secure)
	if err != nil {
		return nil, err
	}
	if dialed == nil {
		return nil, errors.New("net/http: Transport's dial hook returned (nil, nil)")
	}
	conn := socket.New(dialed)
	if client, ok := dialed.(*tls.Conn); ok && withTLS {
		err = d.handshake(ctx, conn, client)
	} else if secure && !withTLS {
		// CONNECT is written as HTTP/1.1, so a proxy must not be offered more.
		target.HTTP1Only = target.HTTP1Only || target.Proxy != nil
		err = d.addTLS(ctx, conn, target.FirstHop(), target)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// open calls the dialer that applies; withTLS tells that it takes care of TLS.
//
//nolint:staticcheck // Dial and DialTLS are deprecated, and still honoured.
func (d *Dialer) open(ctx context.Context, address string, secure bool) (conn net.Conn, withTLS bool, err error) {
	switch base := d.base; {
	case secure && base.DialTLSContext != nil:
		conn, err = base.DialTLSContext(ctx, "tcp", address)
		withTLS = true
	case secure && base.DialTLS != nil:
		conn, err = base.DialTLS("tcp", address)
		withTLS = true
	case base.DialContext != nil:
		conn, err = base.DialContext(ctx, "tcp", address)
	case base.Dial != nil:
		conn, err = base.Dial("tcp", address)
	default:
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	return conn, withTLS, err
}
