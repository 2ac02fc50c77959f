package testorigin

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
)

// InMemory serves handler over net.Pipe, which works under testing/synctest,
// and returns a transport that reaches it for every http URL.
func InMemory(tb testing.TB, handler http.HandlerFunc, tune ...func(*http.Server)) *http.Transport {
	tb.Helper()
	listener := newPipeListener()
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	for _, f := range tune {
		f(server)
	}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	tb.Cleanup(func() {
		_ = listener.Close()
		_ = server.Close()
	})
	return &http.Transport{DialContext: listener.dial}
}

// ScriptInMemory is [Script] over net.Pipe. The transport reaches it for every URL.
func ScriptInMemory(tb testing.TB, p Protocol, serve func(*Conn)) (*Scripted, *http.Transport) {
	listener, base := newPipeListener(), Base()
	base.DialContext = listener.dial
	s := ScriptOn(tb, listener, p, serve)
	s.URL = p.Scheme() + "://example.com"
	return s, base
}

// SpeakHTTP2 makes base use HTTP/2 without TLS.
func SpeakHTTP2(base *http.Transport) {
	base.Protocols = new(http.Protocols)
	base.Protocols.SetUnencryptedHTTP2(true)
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory", Net: "pipe"} }
