package dial

import (
	"context"
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"slices"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
)

const errHandshakeTimeout = fault.Timeout("net/http: TLS handshake timeout")

func (d *Dialer) addTLS(ctx context.Context, sock *conn.Socket, address string, target Target, tickets *tickets) error {
	config := d.base.TLSClientConfig.Clone()
	if config == nil {
		config = new(tls.Config)
	}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(withoutZone(address))
	}
	config.NextProtos = slices.DeleteFunc(slices.Clone(config.NextProtos), func(name string) bool {
		return target.HTTP1Only || !d.speaks(name)
	})
	sessions := &scopedSessions{cache: d.sessions}
	// A resumed handshake skips these two hooks, so their owners get none unless they ask.
	if config.ClientSessionCache == nil && config.GetClientCertificate == nil && config.VerifyPeerCertificate == nil {
		sessions.scope = sessionScope(address, target, config)
		if tickets.allow(sessions.scope) {
			config.ClientSessionCache = sessions
		}
	}
	err := d.handshake(ctx, sock, sock.AddTLS(config))
	if err != nil && sessions.offered {
		tickets.failed = sessions.scope
	}
	return err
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

func (d *Dialer) handshake(ctx context.Context, sock *conn.Socket, client *tls.Conn) error {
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
		sock.TLS = &state
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if trace != nil && trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeDone(state, err)
	}
	return err
}
