package pool_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// hostForms are the ways to write a host that the test certificate covers. Letter case is not compared.
var hostForms = []struct {
	written          string
	host, port       string // for the dialer; "" is the scheme's port
	header, sni, via string // via is the host that a proxy is told, if not the dialer's
}{
	{"www.example.com", "www.example.com", "", "www.example.com", "www.example.com", ""},
	{"WWW.Example.COM", "www.example.com", "", "www.example.com", "www.example.com", ""},
	{"www.example.com.", "www.example.com.", "", "www.example.com.", "www.example.com", ""},
	{"www.example.com.:8443", "www.example.com.", "8443", "www.example.com.:8443", "www.example.com", ""},
	{"www.example.com:", "www.example.com", "", "www.example.com", "www.example.com", ""},
	{"www.example.com:08443", "www.example.com", "8443", "www.example.com:8443", "www.example.com", ""},
	{"a_b.example.com", "a_b.example.com", "", "a_b.example.com", "a_b.example.com", ""},
	{"bücher.example.com", "xn--bcher-kva.example.com", "", "xn--bcher-kva.example.com", "xn--bcher-kva.example.com", ""},
	{"BÜCHER.example.com:8443", "xn--bcher-kva.example.com", "8443", "xn--bcher-kva.example.com:8443", "xn--bcher-kva.example.com", ""},
	{"bu\u0308cher.example.com.", "xn--bcher-kva.example.com.", "", "xn--bcher-kva.example.com.", "xn--bcher-kva.example.com", ""},
	{"b%C3%BCcher.example.com", "xn--bcher-kva.example.com", "", "xn--bcher-kva.example.com", "xn--bcher-kva.example.com", ""},
	{"ｗｗｗ。example。com", "www.example.com", "", "www.example.com", "www.example.com", ""},
	{"127.0.0.1:8443", "127.0.0.1", "8443", "127.0.0.1:8443", "", ""},
	{"[::1]", "::1", "", "[::1]", "", ""},
	{"[::1]:8443", "::1", "8443", "[::1]:8443", "", ""},
	{"[::1%25Eth0]", "::1%Eth0", "", "[::1]", "", "::1"},
	{"[::1%25Eth0]:8443", "::1%Eth0", "8443", "[::1]:8443", "", "::1"},
}

// dialOnly sends all of p's dials to one address, and returns what they asked for.
func dialOnly(p *pool.Transport, address string) *record[string] {
	asked := new(record[string])
	p.Base.DialContext = func(ctx context.Context, network, wanted string) (net.Conn, error) {
		asked.add(wanted)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return asked
}

func sayHostAndSNI(w http.ResponseWriter, r *http.Request) {
	var sni string
	if r.TLS != nil {
		sni = r.TLS.ServerName
	}
	Say(plainHost(r.Host)+" "+plainHost(sni))(w, r)
}

// plainHost drops what means nothing in a host: its case, and a port's leading zero.
func plainHost(host string) string {
	name, zone, _ := strings.Cut(strings.Replace(host, ":08", ":8", 1), "%")
	return strings.TrimSuffix(strings.ToLower(name)+"%"+zone, "%")
}

func TestEachFormOfAHostReachesTheDialerTheProxyAndTheServerAsTheyNeedIt(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		address := Start(t, proto, sayHostAndSNI).Listener.Addr().String()
		for _, route := range []string{"direct", "http", "https", "socks5"} {
			for _, form := range hostForms {
				t.Run(route+"/"+form.written, func(t *testing.T) {
					p, host, port, sni := newPool(t), form.host, cmp.Or(form.port, "443"), form.sni
					if proto == Plain {
						port, sni = cmp.Or(form.port, "80"), ""
					}
					proxy := &relay{to: address}
					asked := &proxy.asked
					if route == "direct" {
						asked = dialOnly(p, address)
					} else {
						via, _ := proxy.start(t, route)
						p.Base.Proxy, host = http.ProxyURL(via), cmp.Or(form.via, host)
					}
					Want(t, 200, form.header+" "+sni)(p.RoundTrip(Get(patiently(t), proto.Scheme()+"://"+form.written)))
					want := net.JoinHostPort(host, port)
					if proto == Plain && strings.HasPrefix(route, "http") {
						want = form.header
					}
					Equal(t, "asked for", plainHost(asked.all()[0]), want)
				})
			}
		}
	})
}

func TestEachFormOfAProxysHostReachesTheDialerAndPassesTheCertificateCheck(t *testing.T) {
	origin := Start(t, TLS, Say("ok"))
	via, _ := (&relay{to: origin.Listener.Addr().String()}).start(t, "https")
	for _, form := range hostForms {
		t.Run(form.written, func(t *testing.T) {
			written, err := url.Parse("https://" + form.written)
			WantIs(t, err, nil)
			p := newPool(t)
			p.Base.Proxy = http.ProxyURL(written)
			asked := dialOnly(p, via.Host)
			getOK(t, p, origin.URL)
			Equal(t, "dialed", plainHost(asked.all()[0]), net.JoinHostPort(form.host, cmp.Or(form.port, "443")))
		})
	}
}

func TestNoFormOfAnotherHostPassesTheCertificateCheck(t *testing.T) {
	address := Start(t, TLS, Say("ok")).Listener.Addr().String()
	for _, host := range []string{"example.test", "example.test.", "example.com.test", "a.b.example.com", "127.0.0.2", "[::2%25Eth0]", "[::2%25x.example.com]"} {
		p := newPool(t)
		dialOnly(p, address)
		req := Get(t.Context(), "https://"+host)
		req.Host = "example.com"
		err := <-start(p, req)
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
			t.Errorf("%s: got %v", host, err)
		}
	}
}

func TestRequestHostChangesOnlyTheHeader(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		p := newPool(t)
		asked := dialOnly(p, Start(t, proto, sayHostAndSNI).Listener.Addr().String())
		req := Get(t.Context(), "https://www.example.com")
		req.Host = "bücher.test:81"
		Want(t, 200, "xn--bcher-kva.test:81 www.example.com")(p.RoundTrip(req))
		Equal(t, "dialed", asked.all(), []string{"www.example.com:443"})
	}, TLS, HTTP2)
}

func TestZonesThatDifferOnlyInCaseAreDifferentOrigins(t *testing.T) {
	p := newPool(t)
	asked := dialOnly(p, Start(t, Plain, Say("ok")).Listener.Addr().String())
	for _, host := range []string{"[::1%25Eth0]", "[::1%25eth0]", "[::1%25Eth0]"} {
		getOK(t, p, "http://"+host)
	}
	Equal(t, "dialed", asked.all(), []string{"[::1%Eth0]:80", "[::1%eth0]:80"})
}

func TestEachFormOfANameLeavesABadAddress(t *testing.T) {
	for written, resolved := range map[string]string{
		"Replicas.EXAMPLE.com": ReplicaName, ReplicaName + ".": ReplicaName, "BÜCHER.example.com": "xn--bcher-kva.example.com",
	} {
		t.Run(written, func(t *testing.T) {
			c := newCluster(t, HTTP2)
			c.DNS.Set(resolved, c.Hosts...)
			c.url = "https://" + written + ":0" + c.Port
			c.handle(0, answerStatus(503))
			c.wantAnswersFrom(0, 1, 1)
		})
	}
}
