package pool_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady/pool"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	connections := pool.New()
	connections.MaxConnections = 2
	connections.MaxWait = 5 * time.Second
	defer connections.CloseIdleConnections()

	client := &http.Client{Transport: connections}
	for range 3 {
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		resp.Body.Close()
	}
	stats := connections.Stats()
	fmt.Println("dials:", stats.Dials, "reuses:", stats.Reuses)
	// Output: dials: 1 reuses: 2
}

func ExampleTransport_allowMissingCloseNotify() {
	// Like Python's http.server, this one sends no length, and hangs up without TLS's closing alert.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nhello")
		if secure, ok := conn.(*tls.Conn); ok {
			_ = secure.NetConn().Close()
		}
	}))
	defer server.Close()
	base, _ := server.Client().Transport.(*http.Transport)

	for _, allow := range []bool{false, true} {
		connections := pool.From(base)
		connections.AllowMissingCloseNotify = allow
		resp, err := (&http.Client{Transport: connections}).Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		text, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		fmt.Printf("%s; may be cut: %v\n", text, errors.Is(err, pool.ErrNoCloseNotify))
	}
	// Output:
	// hello; may be cut: true
	// hello; may be cut: false
}
