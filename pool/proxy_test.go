package pool_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

// relay is a proxy that notes what it is asked for, and always connects to one server.
type relay struct {
	to       string
	password string // for SOCKS5; "" means none
	asked    record[string]
}

func (r *relay) serveHTTP(c *Conn) {
	var read bytes.Buffer
	c.In.Reset(io.TeeReader(c.Conn, &read))
	req := c.Head()
	if req == nil {
		return
	}
	target, _, _ := strings.Cut(strings.TrimPrefix(req.RequestURI, "http://"), "/")
	r.asked.add(target)
	if req.Method == http.MethodConnect {
		c.Send("HTTP/1.1 200 OK\r\n\r\n")
		r.forward(c, c.Conn)
		return
	}
	_, fields, _ := strings.Cut(read.String(), "\r\n")
	r.forward(c, io.MultiReader(strings.NewReader(req.Method+" / HTTP/1.1\r\n"+fields), c.Conn))
}

// serveSOCKS follows RFC 1928 and RFC 1929.
func (r *relay) serveSOCKS(c *Conn) {
	next := func(n byte) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(c.In, data)
		return data
	}
	counted := func() string { return string(next(next(1)[0])) }
	next(1)
	counted()
	if r.password == "" {
		c.Send("\x05\x00")
	} else {
		c.Send("\x05\x02")
		next(1)
		counted()
		if counted() != r.password {
			c.Send("\x01\x01")
			return
		}
		c.Send("\x01\x00")
	}
	var host string
	switch kind := next(4)[3]; kind {
	case 1:
		host = net.IP(next(net.IPv4len)).String()
	case 4:
		host = net.IP(next(net.IPv6len)).String()
	default:
		host = counted()
	}
	r.asked.add(net.JoinHostPort(host, strconv.Itoa(int(binary.BigEndian.Uint16(next(2))))))
	c.Send("\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	r.forward(c, c.In)
}

func (r *relay) forward(c *Conn, from io.Reader) {
	server, err := net.Dial("tcp", r.to)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, from)
	}()
	_, _ = io.Copy(c.Conn, server)
}

// start returns the URL of r as a proxy with this scheme.
func (r *relay) start(t *testing.T, scheme string) (*url.URL, *Scripted) {
	proto, serve := Plain, r.serveHTTP
	switch scheme {
	case "https":
		proto = TLS
	case "socks5":
		serve = r.serveSOCKS
	}
	server := Script(t, proto, serve)
	_, host, _ := strings.Cut(server.URL, "://")
	return &url.URL{Scheme: scheme, Host: host}, server
}

func TestAWrongSOCKS5PasswordGetsOneAttempt(t *testing.T) {
	origin := Start(t, Plain, Say("ok"))
	via, proxy := (&relay{to: origin.Listener.Addr().String(), password: "right"}).start(t, "socks5")
	send := func(password string) error {
		p := newPool(t)
		p.Base.Proxy = http.ProxyURL(&url.URL{Scheme: via.Scheme, Host: via.Host, User: url.UserPassword("user", password)})
		retrying := retry.New(p)
		retrying.Logger = slog.New(slog.DiscardHandler)
		return <-start(retrying, Get(t.Context(), origin.URL))
	}
	err := send("secret")
	WantError(t, err, "authentication failed")
	Equal(t, "the error shows the password", strings.Contains(err.Error(), "secret"), false)
	Equal(t, "attempts", proxy.Accepted(), 1)
	WantIs(t, send("right"), nil)
}

func TestASOCKS5ProxyThatHangsUpIsTriedAgain(t *testing.T) {
	origin := Start(t, Plain, Say("ok"))
	socks := &relay{to: origin.Listener.Addr().String()}
	proxy := Script(t, Plain, func(c *Conn) {
		if c.Index > 0 {
			socks.serveSOCKS(c)
		}
	})
	p := newPool(t)
	p.Base.Proxy = http.ProxyURL(&url.URL{Scheme: "socks5", Host: strings.TrimPrefix(proxy.URL, "http://")})
	retrying := retry.New(p)
	retrying.Logger = slog.New(slog.DiscardHandler)
	Want(t, 200, "ok")(retrying.RoundTrip(Post(t.Context(), origin.URL, "pay")))
}
