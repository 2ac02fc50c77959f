package steady_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"reflect"
	"strings"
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
		client.Jar, _ = cookiejar.New(nil)
		if wrapped {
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

// elsewhere returns a URL that redirects to another name of a second server.
func elsewhere(t *testing.T) string {
	target := strings.Replace(Start(t, Plain, Say("arrived")).URL, "127.0.0.1", "localhost", 1)
	return Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", target)
		w.WriteHeader(302)
	}).URL
}

func TestInstallReplacesAnotherTransportsPolicyAndKeepsTheClientsOwnCheck(t *testing.T) {
	url := elsewhere(t)
	for name, next := range map[string]http.RoundTripper{"steady": steady.New(), "stock": Base(), "middleware": RoundTripFunc(Base().RoundTrip)} {
		var checks int
		client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { checks++; return nil }}
		old := steady.Install(client)
		old.Redirect.Policy = redirect.Never()
		client.Transport = next
		steady.Install(client)
		s := steady.Install(client)
		s.Redirect.Policy = redirect.AnyHost(3)
		Want(t, 200, "arrived")(client.Get(url))
		old.Redirect.Policy, s.Redirect.Policy = redirect.AnyHost(3), redirect.Never()
		Want(t, 302, "")(client.Get(url))
		Equal(t, "checks over "+name, checks, 1)
	}
}

func TestAClientFromClientGetsOurCheckBackFromInstall(t *testing.T) {
	s := steady.New()
	s.Redirect.Policy = redirect.Never()
	client := s.Client()
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return nil }
	steady.Install(client)
	Equal(t, "Location values", len(Want(t, 302, "")(client.Get(elsewhere(t))).Header["Location"]), 1)
}

func TestInstallOverATokenSourceSendsASecondServerNothing(t *testing.T) {
	second := Start(t, Plain, Say("arrived"))
	home := Start(t, Plain, http.RedirectHandler(second.URL, http.StatusFound).ServeHTTP)
	base := Base()
	defer base.CloseIdleConnections()
	s, client := installed(t, RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer token")
		return base.RoundTrip(r)
	}))
	s.Timeout, s.Redirect.Logger, client.Timeout = time.Minute, slog.New(slog.DiscardHandler), time.Minute
	for _, s.Redirect.Policy = range []redirect.Policy{{}, redirect.AnyHost(5)} {
		WantIs(t, redirect.Refusal(Open(t)(client.Get(home.URL))), redirect.ErrCredentialBelow)
	}
	Equal(t, "requests", second.Requests(), 0)
}

func TestARedirectsWarningGoesToTheNearestLoggerThatIsSet(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	defer log.SetOutput(log.Writer())
	url := elsewhere(t)
	for nearest := range 4 {
		s, client := installed(t, Base())
		var fallback *slog.Logger
		var logs [4]Log
		for i, logger := range []**slog.Logger{&s.Redirect.Logger, &s.Pool.Logger, &s.Retry.Logger, &fallback} {
			if i >= nearest {
				*logger = slog.New(slog.NewTextHandler(&logs[i], nil))
			}
		}
		slog.SetDefault(fallback)
		Want(t, 302, "")(client.Get(url))
		for i := range logs {
			Equal(t, fmt.Sprint("a warning in log ", i), strings.Contains(logs[i].String(), "Redirect.Policy"), i == nearest)
		}
	}
}
