package testorigin

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
)

// Scripted is a server that hands each connection to a function.
type Scripted struct {
	URL                string
	accepted, requests atomic.Int64
}

// Conn is the server's end of a scripted connection.
type Conn struct {
	net.Conn               // decrypted, under TLS
	Raw      *net.TCPConn  // the socket; nil in memory
	In       *bufio.Reader // reads from Conn
	Index    int           // 0 for the server's first connection
	server   *Scripted
}

// Script runs serve for each connection, and closes the connection when serve
// returns or the test ends. With HTTP2, serve must speak the frames itself.
func Script(tb testing.TB, p Protocol, serve func(*Conn)) *Scripted {
	tb.Helper()
	return ScriptOn(tb, listen(tb), p, serve)
}

// ScriptOn is [Script] on a given listener.
func ScriptOn(tb testing.TB, listener net.Listener, p Protocol, serve func(*Conn)) *Scripted {
	s := &Scripted{URL: p.Scheme() + "://" + listener.Addr().String()}
	var config *tls.Config
	switch p {
	case Plain:
	case TLS:
		config = ServerTLS("http/1.1")
	case HTTP2:
		config = ServerTLS("h2")
	}
	if _, inMemory := listener.(*pipeListener); inMemory && config != nil {
		config.SessionTicketsDisabled = true // Both ends of an unbuffered pipe would write at once.
	}
	var running sync.WaitGroup
	over := make(chan struct{})
	running.Go(func() {
		for {
			raw, err := listener.Accept()
			if err != nil {
				return
			}
			c := &Conn{Conn: raw, Index: int(s.accepted.Add(1)) - 1, server: s}
			c.Raw, _ = raw.(*net.TCPConn)
			if config != nil {
				c.Conn = tls.Server(raw, config)
			}
			c.In = bufio.NewReader(c.Conn)
			served := make(chan struct{})
			running.Go(func() {
				defer close(served)
				serve(c)
			})
			running.Go(func() {
				select {
				case <-served:
					_ = c.Close()
				case <-over:
					_ = raw.Close()
				}
			})
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		close(over)
		running.Wait()
	})
	return s
}

// Accepted counts the connections so far.
func (s *Scripted) Accepted() int { return int(s.accepted.Load()) }

// Requests counts the request heads read so far.
func (s *Scripted) Requests() int { return int(s.requests.Load()) }

// Head reads a request's head and leaves its body unread. It returns nil once the client is gone.
func (c *Conn) Head() *http.Request {
	req, err := http.ReadRequest(c.In)
	if err != nil {
		return nil
	}
	c.server.requests.Add(1)
	return req
}

// Request reads a whole request and drops its body. It returns nil once the client is gone.
func (c *Conn) Request() *http.Request {
	req := c.Head()
	if req == nil {
		return nil
	}
	if _, err := io.Copy(io.Discard, req.Body); err != nil {
		return nil
	}
	return req
}

// Send writes text in one piece, and reports whether it could.
func (c *Conn) Send(text string) bool {
	_, err := io.WriteString(c.Conn, text)
	return err == nil
}

// Reset ends the connection with a TCP reset.
func (c *Conn) Reset() {
	_ = c.Raw.SetLinger(0)
	_ = c.Raw.Close()
}

// AwaitClose drops what the client sends until it closes the connection.
func (c *Conn) AwaitClose() { _, _ = io.Copy(io.Discard, c.In) }

// OK returns a 200 response with body and any further header lines.
func OK(body string, headers ...string) string {
	head := "HTTP/1.1 200 OK\r\n"
	for _, line := range headers {
		head += line + "\r\n"
	}
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", head, len(body), body)
}
