package fault

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/url"

	"golang.org/x/net/http2"
)

// Unsent reports whether err proves that the server did not act on the
// request, because it never left or was refused.
func Unsent(err error) bool {
	if err == nil || has[foreign](err) {
		return false
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect" || op.Op == "socks connect") {
		return true
	}
	return has[unsent](err) || has[*net.DNSError](err) || RefusedStream(err) || notProcessed.match(err)
}

// RefusedStream reports whether an HTTP/2 server answered REFUSED_STREAM.
// net/http's hidden stream error converts itself to http2.StreamError.
func RefusedStream(err error) bool {
	stream, ok := errors.AsType[http2.StreamError](err)
	return ok && stream.Code == http2.ErrCodeRefusedStream && !has[foreign](err)
}

// Network reports whether err is a failure of the network or of the connection,
// which another attempt may not meet. The caller rules out its own cancellation.
func Network(err error) bool {
	if err == nil || errors.Is(err, ErrFinal) {
		return false
	}
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return Network(wrapper.Err) // A *url.Error passes for a net.Error whatever it holds.
	}
	if permanent(err) {
		return false
	}
	return has[net.Error](err) || has[transient](err) || Unsent(err) || resetStream(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		garbledTLS.match(err) || connectionLost.match(err)
}

// noSuchHost reports whether a resolver answered that the name does not exist.
func noSuchHost(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

// permanent reports whether err, which may look like the network's, will be the same next time.
func permanent(err error) bool {
	return errors.Is(err, context.Canceled) || noSuchHost(err) || rejectedTLS(err) || forbiddenDial(err) || refusedSOCKS.match(err) ||
		has[*net.AddrError](err) || has[*net.ParseError](err) || has[net.InvalidAddrError](err) || has[net.UnknownNetworkError](err) ||
		has[*fs.PathError](err) // Its errno passes for a net.Error.
}

// forbiddenDial reports whether this host would not dial an address: the system denied it, or
// a Dialer.Control hook did. A net.Dialer reports the hook's error beside that address, where
// it would otherwise have one of the system or the network.
func forbiddenDial(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok:
		return false
	case op.Op != "dial":
		return forbiddenDial(op.Err) // It may be the dial of a proxy.
	}
	return errors.Is(op.Err, fs.ErrPermission) || op.Addr != nil && !Network(op.Err)
}

// resetStream reports whether an HTTP/2 stream was reset for a reason that may pass.
func resetStream(err error) bool {
	stream, ok := errors.AsType[http2.StreamError](err)
	return ok && stream.Code != http2.ErrCodeProtocol && stream.Code != http2.ErrCodeInadequateSecurity && stream.Code != http2.ErrCodeHTTP11Required
}

// rejectedTLS reports whether one side refused the other's certificate or protocol.
func rejectedTLS(err error) bool {
	return has[*tls.CertificateVerificationError](err) || refusedTLS.match(err) && !garbledTLS.match(err)
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
