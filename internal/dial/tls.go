package dial

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"slices"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/socket"
)

const errHandshakeTimeout = fault.Timeout("net/http: TLS handshake timeout")

func (d *Dialer) addTLS(ctx context.Context, conn *socket.Conn, address string, target Target) error {
	config := d.base.TLSClientConfig.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	config.NextProtos = slices.DeleteFunc(slices.Clone(config.NextProtos), func(name string) bool {
		return target.HTTP1Only || !d.speaks(name)
	})
	// A resumed handshake skips these two hooks, so their owners get none unless they ask.
	if config.ClientSessionCache == nil && config.GetClientCertificate == nil && config.VerifyPeerCertificate == nil {
		config.ClientSessionCache = scopedSessions{d.sessions, sessionScope(address, target, config)}
	}
	return d.handshake(ctx, conn, conn.AddTLS(config))
}

// speaks rules out HTTP/2 where the base has turned it off, and protocols that
// only its TLSNextProto could speak.
func (d *Dialer) speaks(protocol string) bool {
	_, handled := d.base.TLSNextProto[protocol]
	switch {
	case protocol != "h2":
		return !handled
	case d.base.Protocols != nil:
		return d.base.Protocols.HTTP2()
	}
	return handled || d.base.TLSNextProto == nil
}

func (d *Dialer) handshake(ctx context.Context, conn *socket.Conn, client *tls.Conn) error {
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.TLSHandshakeStart != nil {
		trace.TLSHandshakeStart()
	}
	if limit := d.base.TLSHandshakeTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errHandshakeTimeout)
		defer cancel()
	}
	var state tls.ConnectionState
	err := client.HandshakeContext(ctx)
	if err == nil {
		state = client.ConnectionState()
		conn.TLS = &state
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if trace != nil && trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeDone(state, err)
	}
	return err
}

// scopedSessions narrows crypto/tls's cache key, which is only the server's name.
type scopedSessions struct {
	cache tls.ClientSessionCache
	scope string
}

func (s scopedSessions) Get(key string) (*tls.ClientSessionState, bool) {
	return s.cache.Get(s.scope + key)
}

func (s scopedSessions) Put(key string, session *tls.ClientSessionState) {
	s.cache.Put(s.scope+key, session)
}

// sessionScope ties a session to one port, proxy and client identity.
func sessionScope(address string, target Target, config *tls.Config) string {
	scope := []byte(address + " ")
	if target.Proxy != nil {
		scope = append(scope, target.Proxy.String()...)
	}
	for _, identity := range config.Certificates {
		scope = append(scope, slices.Concat(identity.Certificate...)...)
	}
	digest := sha256.Sum256(scope)
	return string(digest[:])
}
