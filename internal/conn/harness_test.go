package conn_test

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/http1"
	"github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// owner stands in for the pool, on one connection. Whatever else a test checks, it
// fails unless each request's room is given back exactly once.
type owner struct {
	t        *testing.T
	protocol Protocol
	url      string
	base     *http.Transport
	tcp      *net.TCPConn
	endings  chan conn.Ending

	mu            sync.Mutex
	conn          conn.Conn
	taken         int         // room that was not given back yet
	told          conn.Status // as of the engine's last call, which is all that a pool knows
	closeWhenTold bool
	used          bool
}

// connect opens a connection to a scripted server, and waits until it takes a request.
func connect(t *testing.T, p Protocol, serve func(*Conn, *Responder), tune ...func(*http.Transport)) *owner {
	t.Helper()
	server := Script(t, p, func(c *Conn) { serve(c, c.Responder(p)) })
	o := &owner{t: t, protocol: p, url: server.URL, base: Base(), endings: make(chan conn.Ending, 1000)}
	for _, f := range tune {
		f(o.base)
	}
	sock := o.dial()
	WantIs(t, o.open(sock), nil)
	t.Cleanup(func() {
		o.conn.Close()
		Eventually(t, "all room is given back", func() bool { return o.held() == 0 })
	})
	o.awaitStatus("it has its real limit", func(s conn.Status) bool { return s.Limit > 0 && s.Expected <= s.Limit })
	return o
}

func (o *owner) open(sock *conn.Socket) (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.protocol == HTTP2 {
		o.conn, err = http2.NewEngine(o.base).Open(o.t.Context(), sock, o)
	} else {
		o.conn = http1.Open(sock, o.base, o)
	}
	if err == nil {
		o.told = o.conn.Status()
	}
	return err
}

func (o *owner) dial() *conn.Socket {
	_, address, _ := strings.Cut(o.url, "://")
	remote, err := net.ResolveTCPAddr("tcp", address)
	WantIs(o.t, err, nil)
	o.tcp, err = net.DialTCP("tcp", nil, remote)
	WantIs(o.t, err, nil)
	sock := conn.NewSocket(o.tcp)
	if o.protocol != Plain {
		config := ClientTLS()
		config.ServerName, config.NextProtos = "example.com", []string{"h2", "http/1.1"}
		client := sock.AddTLS(config)
		WantIs(o.t, client.Handshake(), nil)
		sock.TLS = new(client.ConnectionState())
	}
	return sock
}

func (o *owner) Release(ending conn.Ending) error {
	o.mu.Lock()
	o.taken--
	if o.taken < 0 {
		o.t.Errorf("room was given back twice, the second time with %+v", ending)
	}
	o.mu.Unlock()
	o.hear(true)
	o.endings <- ending
	if !o.usable() {
		return errors.New("not kept")
	}
	return nil
}

func (o *owner) Changed() { o.hear(false) }

// hear does not close for old news: the call for the server's SETTINGS may come after open has seen them.
func (o *owner) hear(released bool) {
	o.mu.Lock()
	before := o.told
	o.told = o.conn.Status()
	closes := o.closeWhenTold && (released || o.told.Draining != before.Draining || o.told.Closed != before.Closed)
	o.mu.Unlock()
	if closes {
		o.conn.Close()
	}
}

func (o *owner) closeAtNextCall() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closeWhenTold = true
}

func (o *owner) held() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.taken
}

func (o *owner) status() conn.Status {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.told
}

func (o *owner) usable() bool {
	s := o.status()
	return !s.Draining && !s.Closed
}

func (o *owner) awaitStatus(what string, holds func(conn.Status) bool) {
	o.t.Helper()
	Eventually(o.t, "the owner is told that "+what, func() bool { return holds(o.status()) })
}

// send runs req as the pool does, which reuses the Request at once.
func (o *owner) send(req *http.Request) (resp *http.Response, failure conn.Failure) {
	r := new(conn.Request)
	if err := r.Init(req, o.base); err != nil {
		o.t.Errorf("invalid request: %v", err)
	}
	defer func() {
		r.Replay.Finish(failure.Stage != conn.NotSent)
		r.Reset()
	}()
	o.mu.Lock()
	use := conn.Use{Reused: o.used, WasIdle: o.used && o.taken == 0}
	o.taken, o.used = o.taken+1, true
	o.mu.Unlock()
	return o.conn.RoundTrip(r, use)
}

// RoundTrip is send for a request whose stage does not matter.
func (o *owner) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, failure := o.send(req)
	return resp, failure.Err
}

func (o *owner) get() *http.Request { return Get(o.t.Context(), o.url) }

// wantFailure sends req, which must fail, and must have given back its room by then.
func (o *owner) wantFailure(req *http.Request) (conn.Failure, conn.Ending) {
	o.t.Helper()
	resp, failure := o.send(req)
	if resp != nil || failure.Err == nil {
		o.t.Fatalf("want a failure, got %v and %+v", resp, failure)
	}
	Equal(o.t, "room held after a failure", o.held(), 0)
	ending := Receive(o.t, "the room is given back", o.endings)
	Equal(o.t, "the ending's stage", ending.Stage, failure.Stage)
	return failure, ending
}

func (o *owner) wantEnding(reason conn.Reason) conn.Ending {
	o.t.Helper()
	ending := Receive(o.t, "the room is given back", o.endings)
	Equal(o.t, "reason", ending.Reason, reason)
	Equal(o.t, "stage", ending.Stage, conn.Final)
	return ending
}

// wantOnlyHTTP2Survives holds after a request that was broken off: HTTP/1.1 can do that only by closing.
func (o *owner) wantOnlyHTTP2Survives() {
	o.t.Helper()
	Equal(o.t, "the connection is usable", o.usable(), o.protocol == HTTP2)
}

func wantClosedOnce(t *testing.T, body *Body) {
	t.Helper()
	Eventually(t, "the request's body is closed", func() bool { return body.Closes.Load() > 0 })
	t.Cleanup(func() { Equal(t, "closes of the request's body", body.Closes.Load(), 1) })
}

func answerOK(_ *Conn, r *Responder) { r.AnswerAll(200, "ok") }

// holdBodyOpen answers each request with a head alone.
func holdBodyOpen(_ *Conn, r *Responder) {
	for r.Next() {
		r.Begin(200)
	}
}
