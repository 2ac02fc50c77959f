// Package testorigin starts loopback servers for tests: ordinary ones over each
// protocol, and scripted ones that say exactly the bytes they are told to.
package testorigin

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
)

// Protocol is what a server speaks.
type Protocol string

// The protocols.
const (
	Plain Protocol = "http1"
	TLS   Protocol = "tls"
	HTTP2 Protocol = "http2"
)

// Scheme returns the scheme of URLs that reach such a server.
func (p Protocol) Scheme() string {
	if p == Plain {
		return "http"
	}
	return "https"
}

// Each runs test once for every protocol, or for those given.
func Each(t *testing.T, test func(*testing.T, Protocol), protocols ...Protocol) {
	t.Helper()
	if len(protocols) == 0 {
		protocols = []Protocol{Plain, TLS, HTTP2}
	}
	for _, p := range protocols {
		t.Run(string(p), func(t *testing.T) { test(t, p) })
	}
}

// Server is a net/http server that counts what reaches it.
type Server struct {
	*httptest.Server
	accepted, requests atomic.Int64
}

// Start serves handler until the test ends. Each tune may change the server before it starts.
func Start(tb testing.TB, p Protocol, handler http.HandlerFunc, tune ...func(*http.Server)) *Server {
	tb.Helper()
	s := Serve(listen(tb), p, handler, tune...)
	tb.Cleanup(s.Stop)
	return s
}

func listen(tb testing.TB) *net.TCPListener {
	tb.Helper()
	listener, err := listenTCP("127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	return listener
}

// Serve is [Start] on a given listener, and serves until [Server.Stop].
func Serve(listener net.Listener, p Protocol, handler http.HandlerFunc, tune ...func(*http.Server)) *Server {
	s := &Server{Server: &httptest.Server{Listener: listener, Config: new(http.Server)}}
	s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		handler(w, r)
	})
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.accepted.Add(1)
		}
	}
	for _, f := range tune {
		f(s.Config)
	}
	if s.EnableHTTP2 = p == HTTP2; p == Plain {
		s.Start()
	} else {
		s.StartTLS()
	}
	return s
}

// Stop closes the listener and every connection, and waits for the handlers.
func (s *Server) Stop() {
	_ = s.Listener.Close()
	s.CloseClientConnections()
	s.Close()
}

// Accepted counts the connections so far.
func (s *Server) Accepted() int { return int(s.accepted.Load()) }

// Requests counts the requests so far.
func (s *Server) Requests() int { return int(s.requests.Load()) }

// Base returns a new transport that trusts every server of this package, speaks
// HTTP/2 where it is offered, and uses no proxy.
func Base() *http.Transport {
	return &http.Transport{TLSClientConfig: ClientTLS(), ForceAttemptHTTP2: true}
}

// ClientTLS returns a new configuration that trusts every server of this
// package, as 127.0.0.1, ::1, example.com and *.example.com.
func ClientTLS() *tls.Config { return credentials().client.Clone() }

// ServerTLS returns a new configuration with the certificate that [ClientTLS] trusts.
func ServerTLS(alpn ...string) *tls.Config {
	return &tls.Config{Certificates: credentials().server, NextProtos: alpn, MinVersion: tls.VersionTLS12}
}

type keys struct {
	client *tls.Config
	server []tls.Certificate
}

// credentials borrows httptest's certificate, which only a started server reveals.
var credentials = sync.OnceValue(func() keys {
	s := httptest.NewTLSServer(nil)
	defer s.Close()
	roots := s.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs //nolint:forcetypeassert // Always so.
	return keys{&tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, s.TLS.Certificates}
})

func init() { credentials() } // A first call inside a synctest bubble could not close its server.
