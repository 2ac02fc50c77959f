package dial

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/proxy"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/http1"
	"github.com/steady/steady/internal/layer"
)

const (
	tunnelTimeout    = time.Minute // as in net/http
	errTunnelTimeout = fault.Timeout("net/http: timeout awaiting the proxy's answer")
)

// CheckProxy refuses a proxy that cannot be used.
func CheckProxy(u *url.URL) error {
	if u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https" && !isSOCKS(u) {
		return fmt.Errorf("unsupported proxy scheme %q", u.Scheme)
	}
	if u.Host == "" {
		return errors.New("no host in the proxy's URL")
	}
	return nil
}

// ProxyReads reports whether the proxy reads each request, instead of carrying a tunnel.
func ProxyReads(via *url.URL, secure bool) bool { return via != nil && !secure && !isSOCKS(via) }

// ProxyAuth returns the Proxy-Authorization value for the credentials in via, or "".
func ProxyAuth(via *url.URL) string {
	if via.User == nil {
		return ""
	}
	password, _ := via.User.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password))
}

func isSOCKS(u *url.URL) bool { return u.Scheme == "socks5" || u.Scheme == "socks5h" }

// openTunnel extends sock from the proxy to the origin.
func (d *Dialer) openTunnel(ctx context.Context, sock *conn.Socket, target Target) (err error) {
	bounded, cancel := context.WithTimeoutCause(ctx, tunnelTimeout, errTunnelTimeout)
	defer cancel()
	stop := context.AfterFunc(bounded, func() { _ = sock.Close() })
	if isSOCKS(target.Proxy) {
		err = socksTunnel(sock, target)
	} else {
		err = d.connectTunnel(ctx, sock, target)
	}
	if !stop() {
		return context.Cause(bounded)
	}
	return err
}

// dialed lets the SOCKS library shake hands on a connection that exists already.
type dialed struct{ conn net.Conn }

func (d dialed) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }

func socksTunnel(sock *conn.Socket, target Target) error {
	var auth *proxy.Auth
	if user := target.Proxy.User; user != nil {
		auth = &proxy.Auth{User: user.Username()}
		auth.Password, _ = user.Password()
	}
	socks, err := proxy.SOCKS5("tcp", target.FirstHop(), auth, dialed{sock})
	if err != nil {
		return err
	}
	_, err = socks.Dial("tcp", withoutZone(target.Address))
	if err != nil && refusedForGood(errors.Unwrap(err)) {
		return fault.Final(err)
	}
	return err
}

// refusedForGood tells a SOCKS proxy's refusal of the credentials or the request from
// trouble on the way. The library gives a proxy's reply only as text.
func refusedForGood(cause error) bool {
	if cause == nil || fault.Network(cause) {
		return false
	}
	reply, isReply := strings.CutPrefix(cause.Error(), "unknown error ")
	return !isReply || strings.Contains(reply, "not allowed") || strings.Contains(reply, "not supported")
}

func (d *Dialer) connectTunnel(ctx context.Context, sock *conn.Socket, target Target) error {
	req, err := d.connectRequest(ctx, target)
	if err != nil {
		return err
	}
	return http1.Connect(sock, d.base, req, func(resp *http.Response) error {
		if hook := d.base.OnProxyConnectResponse; hook != nil {
			if err := hook(ctx, target.Proxy, req, resp); err != nil {
				return fault.Final(err)
			}
		}
		if resp.StatusCode/100 == 2 {
			return nil
		}
		_, phrase, _ := strings.Cut(resp.Status, " ")
		err := fmt.Errorf("proxy %s refused CONNECT: %d %s", target.FirstHop(), resp.StatusCode, cmp.Or(phrase, "unknown status code"))
		if resp.StatusCode/100 != 5 && resp.StatusCode != http.StatusTooManyRequests {
			return fault.Final(err)
		}
		return err
	})
}

func (d *Dialer) connectRequest(ctx context.Context, target Target) (req *http.Request, err error) {
	header := d.base.ProxyConnectHeader
	if hook := d.base.GetProxyConnectHeader; hook != nil {
		if header, err = hook(ctx, target.Proxy, target.Address); err != nil {
			return nil, err
		}
	}
	header = layer.CloneHeader(header)
	if auth := ProxyAuth(target.Proxy); auth != "" {
		header.Set("Proxy-Authorization", auth)
	}
	address := withoutZone(target.Address)
	return &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address, Host: address}, Host: address, Header: header}, nil
}
