package soak

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	"github.com/steady/steady/internal/testing/testorigin"
)

// runFaultyServers runs Go's server over each protocol and one with its own HTTP/2
// framing. The long soak adds nginx, and puts toxiproxy before each of them.
func runFaultyServers(b *backend, dir string) error {
	b.faults = responseFaults
	at, err := daemon.FreeAddresses(len(protocols) + 1)
	if err != nil {
		return err
	}
	var origins []origin
	var troubles []func() error
	for i, protocol := range protocols {
		server := &goServer{origin: origin{protocol, at[i]}, backend: b}
		if err := server.start(); err != nil {
			return err
		}
		origins, troubles = append(origins, server.origin), append(troubles, server.restart)
	}
	framed := origin{testorigin.HTTP2, at[len(protocols)]}
	listener, err := framed.listen()
	if err != nil {
		return err
	}
	go serveHTTP2(listener, b)
	origins = append(origins, framed)

	if *long {
		front, err := nginx.Start(dir, nginx.Config{
			HTTP:      "keepalive_requests 100; keepalive_timeout 200ms; http2_max_concurrent_streams 8;",
			Locations: passTo(origins[0].url()),
		})
		if err != nil {
			return err
		}
		defer front.Kill()
		troubles = append(troubles, front.Restart)
		for _, protocol := range protocols {
			origins = append(origins, origin{protocol, strings.TrimPrefix(front.URL[protocol], protocol.Scheme()+"://")})
		}
		if at, err = daemon.FreeAddresses(len(origins)); err != nil {
			return err
		}
		for i := range origins {
			proxy := &toxicProxy{address: at[i], upstream: origins[i].Address, backend: b}
			if err := proxy.start(""); err != nil {
				return err
			}
			origins[i].Address, troubles = at[i], append(troubles, proxy.spoil)
		}
	}
	return disrupt(servers{Origins: origins, Faults: slices.Concat(responseFaults, frameFaults)}, func() error {
		time.Sleep(700 * time.Millisecond)
		return troubles[b.roll(len(troubles))]()
	})
}

// passTo makes nginx a proxy that never repeats a request itself.
func passTo(url string) string {
	return "location / { proxy_pass " + url + "; proxy_http_version 1.1; proxy_next_upstream off; proxy_buffering off; client_body_buffer_size 1m; }"
}

func (o origin) listen() (net.Listener, error) {
	switch o.Protocol {
	case testorigin.TLS:
		return tls.Listen("tcp", o.Address, testorigin.ServerTLS("http/1.1"))
	case testorigin.HTTP2:
		return tls.Listen("tcp", o.Address, testorigin.ServerTLS("h2"))
	}
	return net.Listen("tcp", o.Address)
}

// goServer is a net/http server that can come back at the same address.
type goServer struct {
	origin
	backend  *backend
	listener net.Listener
	server   *http.Server
}

func (s *goServer) start() (err error) {
	if s.listener, err = s.listen(); err != nil {
		return err
	}
	s.server = &http.Server{
		Handler: s.backend, ErrorLog: log.New(io.Discard, "", 0),
		IdleTimeout: 200 * time.Millisecond, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 8},
	}
	go s.server.Serve(s.listener) //nolint:errcheck // It ends with the restart.
	return nil
}

// restart is graceful every other time or so.
func (s *goServer) restart() error {
	_ = s.listener.Close() // The server does not know of it until Serve has begun.
	if s.backend.roll(2) == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = s.server.Shutdown(ctx)
	}
	_ = s.server.Close()
	return s.start()
}

// toxicProxy is replaced whenever its toxic changes. Adding one to a live
// connection, or taking it off, can hang or drop bytes from its middle.
type toxicProxy struct {
	address, upstream string
	backend           *backend
	running           *toxiproxy.Proxy
}

func (p *toxicProxy) start(toxic string) error {
	if p.running != nil {
		p.running.Stop()
	}
	p.running = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), p.address, p.address, p.upstream)
	if toxic != "" {
		if _, err := p.running.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
			return err
		}
	}
	return p.running.Start()
}

// spoil harms one direction of half the connections, for a while.
func (p *toxicProxy) spoil() error {
	toxics := []string{
		`"type": "latency", "attributes": {"latency": 40}`, `"type": "reset_peer", "attributes": {"timeout": 10}`,
		`"type": "timeout", "attributes": {"timeout": 200}`, `"type": "limit_data", "attributes": {"bytes": 20000}`,
	}
	direction := []string{"upstream", "downstream"}[p.backend.roll(2)]
	if err := p.start(fmt.Sprintf(`{"stream": %q, "toxicity": 0.5, %s}`, direction, toxics[p.backend.roll(len(toxics))])); err != nil {
		return err
	}
	time.Sleep(300 * time.Millisecond)
	return p.start("")
}
