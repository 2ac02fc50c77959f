package steady_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"reflect"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

func TestInstallAndWrapKeepWhatALegacyClientHad(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) { // A proxy, and behind it an origin that wants a certificate.
		if req := c.Head(); req.Method != "CONNECT" || req.Header.Get("Proxy-Authorization") == "" {
			return
		}
		c.Send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n") // A tunnel has no length.
		config := ServerTLS()
		config.ClientAuth = tls.RequireAnyClientCert
		c.Conn = tls.Server(c.Raw, config)
		c.In.Reset(c.Conn)
		c.Request()
		c.Send("HTTP/1.1 302 Found\r\nSet-Cookie: a=b\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n")
		c.Send(OK(c.Request().Header.Get("Cookie")))
	})
	for _, wrapped := range []bool{false, true} {
		var dials, checks atomic.Int32
		base := Base()
		base.TLSClientConfig.Certificates = ServerTLS().Certificates
		base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: server.URL[len("http://"):], User: url.UserPassword("u", "p")})
		base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		base.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"a": {Data: []byte("file")}}))
		client := &http.Client{Transport: base, Timeout: time.Minute, CheckRedirect: func(*http.Request, []*http.Request) error {
			checks.Add(1)
			return nil
		}}
		if client.Jar, _ = cookiejar.New(nil); wrapped {
			client.Transport = RoundTripFunc(base.RoundTrip)
		}
		s := steady.Install(client)
		Want(t, 200, "a=b")(client.Get("https://example.com/"))
		Want(t, 200, "file")(client.Get("file:///a"))
		Equal(t, "dials, checks, timeout, wrapped", fmt.Sprint(dials.Load(), checks.Load(), client.Timeout, s.Pool == nil), fmt.Sprint("1 1 1m0s ", wrapped))
	}
}

func TestTheDefaultClientIsUpgradedInPlaceAndTwiceChangesNothing(t *testing.T) {
	defer func(before http.Client) { *http.DefaultClient = before }(*http.DefaultClient)
	stock := http.DefaultTransport
	s := steady.Install(http.DefaultClient)
	defer s.CloseIdleConnections()
	check := func() reflect.Value { return reflect.ValueOf(http.DefaultClient.CheckRedirect) }
	first := check()
	Equal(t, "same transport, check and default", []bool{steady.Install(http.DefaultClient) == s, check() == first, http.DefaultTransport == stock},
		[]bool{true, true, true})
	Want(t, 200, "ok")(http.Get(Start(t, Plain, Say("ok")).URL))
	Equal(t, "dials", s.Pool.Stats().Dials, 1)
}

func TestInstallGivesABareClientOurCheckRedirect(t *testing.T) {
	server := Start(t, Plain, http.RedirectHandler("http://other/", http.StatusFound).ServeHTTP)
	s := steady.New()
	client := &http.Client{Transport: s}
	Equal(t, "kept", steady.Install(client) == s, true)
	resp := Open(t)(client.Get(server.URL))
	Equal(t, "Location", resp.Header["Location"], []string{"http://other/"})
	WantIs(t, redirect.Refusal(resp), redirect.ErrPolicy)
}

func TestTenRedirectsAreFollowedAndALoopIsRefused(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		if len(r.URL.Path) <= 11 {
			http.Redirect(w, r, r.URL.Path+"x", http.StatusFound)
		}
	})
	client := steady.New().Client()
	Want(t, 200, "")(client.Get(server.URL + "/x"))
	_, err := client.Get(server.URL)
	WantIs(t, err, redirect.ErrTooMany)
}

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	transport := steady.New()
	transport.Timeout = 10 * time.Second
	resp, err := transport.Client().Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleInstall() {
	legacy := &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxConnsPerHost: 20}}

	transport := steady.Install(legacy)
	fmt.Println(transport.Pool.MaxConnections, legacy.Timeout)
	// Output: 20 1m0s
}
