package pool_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

const untilClose = "HTTP/1.1 200 OK\r\n\r\n"

// cutOff sends response, and closes the socket without TLS's alert.
func cutOff(response string) func(*Conn) {
	return func(c *Conn) {
		c.Request()
		c.Send(response)
		_ = c.Raw.Close()
	}
}

func TestABodyThatEndsWithItsTLSConnectionNeedsCloseNotify(t *testing.T) {
	for _, size := range []int{0, 5, 1 << 20} {
		text := strings.Repeat("x", size)
		eachSocket(t, func(t *testing.T, proto Protocol, p *pool.Transport) {
			got, err := Text(p.RoundTrip(Get(t.Context(), Script(t, proto, cutOff(untilClose+text)).URL)))
			Equal(t, "bytes", len(got), size)
			if proto == Plain {
				WantIs(t, err, nil)
				return
			}
			WantIs(t, err, pool.ErrNoCloseNotify)
			WantIs(t, err, io.ErrUnexpectedEOF)
			WantError(t, err, "AllowMissingCloseNotify")

			proper := Script(t, proto, func(c *Conn) {
				c.Request()
				c.Send(untilClose + text)
			})
			Want(t, 200, text)(p.RoundTrip(Get(t.Context(), proper.URL)))
		})
	}
}

func TestAMissingCloseNotifyIsReportedToEveryKindOfReader(t *testing.T) {
	resp := Open(t)(newPool(t).RoundTrip(Get(t.Context(), Script(t, TLS, cutOff(untilClose+"hello")).URL)))
	n, err := io.Copy(io.Discard, resp.Body)
	Equal(t, "bytes", n, 5)
	WantIs(t, err, pool.ErrNoCloseNotify)
	_, err = resp.Body.Read(make([]byte, 1))
	WantIs(t, err, pool.ErrNoCloseNotify)
}

func TestWhatProvesABodyCompleteWithoutCloseNotify(t *testing.T) {
	const gzipHead = "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n"
	zipped := gzipped("hello")
	for name, c := range map[string]struct {
		response string
		allow    bool
		want     error
	}{
		"a length":                    {OK("hello", "Connection: close"), false, nil},
		"the last chunk":              {chunkedHead + "5\r\nhello\r\n0\r\n\r\n", false, nil},
		"the end of gzip":             {gzipHead + zipped, false, nil},
		"the setting":                 {untilClose + "hello", true, nil},
		"not half of gzip":            {gzipHead + zipped[:len(zipped)-4], false, io.ErrUnexpectedEOF},
		"not gzip that never began":   {gzipHead, false, io.ErrUnexpectedEOF},
		"not the setting, with gzip":  {gzipHead + zipped[:len(zipped)-4], true, io.ErrUnexpectedEOF},
		"not the setting, with sizes": {strings.TrimSuffix(OK("hello!"), "!"), true, io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPool(t)
			p.AllowMissingCloseNotify = c.allow
			got, err := Text(p.RoundTrip(Get(t.Context(), Script(t, TLS, cutOff(c.response)).URL)))
			WantIs(t, err, c.want)
			if c.want == nil {
				Equal(t, "body", got, "hello")
			}
		})
	}
}

func TestCloseNotifyIsTheOriginsEvenThroughATunnel(t *testing.T) {
	for _, scheme := range []string{"http", "https", "socks5"} {
		origin, p := Script(t, TLS, cutOff(untilClose+"hello")), newPool(t)
		via, _ := (&relay{to: strings.TrimPrefix(origin.URL, "https://")}).start(t, scheme)
		p.Base.Proxy = http.ProxyURL(via)
		WantIs(t, <-start(p, Get(t.Context(), origin.URL)), pool.ErrNoCloseNotify)
	}
}

func TestABodyOverTheCallersOwnTLSConnectionEndsAsThatSays(t *testing.T) {
	p := newPool(t)
	p.Base.DialTLSContext = (&tls.Dialer{Config: ClientTLS()}).DialContext
	Want(t, 200, "hello")(p.RoundTrip(Get(t.Context(), Script(t, TLS, cutOff(untilClose+"hello")).URL)))
}

func TestTLSSessionsAreResumedOnlyWithinOnePool(t *testing.T) {
	server := Start(t, TLS, Say("ok"))
	resumed := func(p *pool.Transport) bool {
		defer p.CloseIdleConnections()
		return getOK(t, p, server.URL).TLS.DidResume
	}
	base := Base()
	first, second, pinned := over(t, base), over(t, base), newPool(t)
	pinned.Base.TLSClientConfig.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return nil }
	Equal(t, "resumed", []bool{resumed(first), resumed(first), resumed(second), resumed(pinned), resumed(pinned)},
		[]bool{false, true, false, false, false})
	first.Base.TLSClientConfig.Certificates = ServerTLS().Certificates
	Equal(t, "resumed under another identity", resumed(first), false)
}

// serveTLS answers "ok" over proto, with a configuration that tune may change for each connection.
func serveTLS(t *testing.T, proto Protocol, tune func(*Conn, *tls.Config)) (url string, server *Scripted) {
	shared := ServerTLS(map[Protocol]string{TLS: "http/1.1", HTTP2: "h2"}[proto])
	shared.SetSessionTicketKeys([][32]byte{{1}})
	server = Script(t, Plain, func(c *Conn) {
		config := shared.Clone()
		tune(c, config)
		c.Conn = tls.Server(c.Raw, config)
		c.In.Reset(c.Conn)
		c.Responder(proto).AnswerAll(200, "ok")
	})
	return strings.Replace(server.URL, "http", "https", 1), server
}

func TestAHandshakeThatFailsWithATicketIsTriedWithout(t *testing.T) {
	for how, abort := range map[string]func(*Conn){"an alert": func(*Conn) {}, "a reset": (*Conn).Reset} {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			t.Run(how+"/"+tls.VersionName(version), func(t *testing.T) {
				Each(t, func(t *testing.T, proto Protocol) {
					var offers record[int]
					url, _ := serveTLS(t, proto, func(c *Conn, config *tls.Config) {
						config.MaxVersion = version
						config.UnwrapSession = func(ticket []byte, _ tls.ConnectionState) (*tls.SessionState, error) {
							if len(ticket) == 0 {
								return nil, nil
							}
							offers.add(c.Index)
							abort(c)
							return nil, errors.New("no tickets")
						}
					})
					p, dialer := newPool(t), new(Dialer)
					p.MaxConnections, p.Base.DialContext = 1, dialer.DialContext
					for range 4 {
						Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), url, "pay")))
						p.CloseIdleConnections()
					}
					wantAtLeast(t, "tickets offered", len(offers.all()), 1)
					Equal(t, "sockets at once", dialer.Peak(), 1)
					Equal(t, "set aside", p.Stats().SetAside, 0)
				}, TLS, HTTP2)
			})
		}
	}
}

func TestOnlyAHandshakeWithATicketIsTriedAgainAndOnlyOnce(t *testing.T) {
	url, server := serveTLS(t, TLS, func(c *Conn, _ *tls.Config) {
		if c.Index > 0 {
			_, _ = c.In.Peek(1)
			c.Reset()
		}
	})
	p := newPool(t)
	getOK(t, p, url)
	p.CloseIdleConnections()
	WantError(t, <-start(p, Get(t.Context(), url)), "")
	Equal(t, "handshakes, with a ticket", server.Accepted(), 3)
	WantError(t, <-start(newPool(t), Get(t.Context(), url)), "")
	Equal(t, "handshakes, without", server.Accepted(), 4)
}
