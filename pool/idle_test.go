package pool_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

func TestAnIdleConnectionIsReusedAndCounted(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, Say("ok")), newPool(t)
		for range 3 {
			getOK(t, p, server.URL)
		}
		want := pool.Stats{Open: 1, Idle: 1, Dials: 1, Reuses: 2}
		Equal(t, "stats", p.Stats(), want)
		Equal(t, "by origin", p.OriginStats(), map[string]pool.Stats{server.URL: want})
		Equal(t, "accepted", server.Accepted(), 1)
	})
}

func TestAConnectionIsReusedOnlyForItsOwnSchemeHostAndPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := InMemory(t, Say("ok"))
		base.DialTLSContext = base.DialContext
		p := over(t, base)
		for _, u := range []string{"http://a", "http://A:80/x", "http://a:080", "http://b", "http://a:81", "https://a:80", "http://bücher", "http://xn--bcher-kva"} {
			getOK(t, p, u)
		}
		Equal(t, "dials", p.Stats().Dials, 5)
	})
}

func TestAConnectionIsReusedOnlyThroughTheSameProxyWithTheSameCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := InMemory(t, Say("ok"))
		base.Proxy = func(r *http.Request) (*url.URL, error) {
			if via := r.Header.Get("Via"); via != "" {
				return url.Parse(via)
			}
			return nil, nil
		}
		p := over(t, base)
		p.MaxConnections = 1
		for _, via := range []string{"", "http://p", "http://p", "http://u:1@p", "http://u:1@p", "http://u:2@p", "http://u:2@q"} {
			Want(t, 200, "ok")(p.RoundTrip(Get(t.Context(), "http://a", "Via", via)))
		}
		Equal(t, "stats", p.Stats(), pool.Stats{Open: 1, Idle: 1, Dials: 5, Reuses: 2, Closed: pool.Closed{Evicted: 4}})
	})
}

func TestSixteenIdleInAllAndTheLongestIdleIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := withDefaults(t, InMemory(t, Say("ok")))
		for i := range 16 {
			getOK(t, p, fmt.Sprintf("http://h%d", i))
		}
		getOK(t, p, "http://h0")
		getOK(t, p, "http://h16")
		kept := p.OriginStats()
		Equal(t, "idle in all, at h0, at h1", []int{p.Stats().Idle, kept["http://h0:80"].Idle, kept["http://h1:80"].Idle}, []int{16, 1, 0})
	})
}

func TestMaxIdleFollowsMaxConnectionsAndCanBeLifted(t *testing.T) {
	for _, c := range []struct{ maxIdle, maxConnections, want int }{{0, 20, 20}, {3, 20, 3}, {-1, 1, 30}} {
		synctest.Test(t, func(t *testing.T) {
			p := over(t, InMemory(t, Say("ok")))
			p.MaxIdle, p.MaxConnections = c.maxIdle, c.maxConnections
			for i := range 30 {
				getOK(t, p, fmt.Sprintf("http://h%d", i))
			}
			Equal(t, "idle", p.Stats().Idle, c.want)
		})
	}
}

func TestIdleConnectionsExpireAfterThirtySecondsWithNoFurtherRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := InMemory(t, Say("ok"))
		dialer := &Dialer{Next: base.DialContext}
		base.DialContext = dialer.DialContext
		p := over(t, base)
		getOK(t, p, "http://a")
		time.Sleep(10 * time.Second)
		getOK(t, p, "http://b")
		for _, step := range []struct {
			sleep time.Duration
			open  int
		}{{20*time.Second - 1, 2}, {1, 1}, {10 * time.Second, 0}} {
			time.Sleep(step.sleep)
			synctest.Wait()
			Equal(t, "sockets", dialer.Open(), step.open)
		}
		Equal(t, "closed", p.Stats().Closed, pool.Closed{Expired: 2})
	})
}

func TestLifetimeEndsReuseHoweverBusyTheConnectionIs(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			base := InMemory(t, okOrHang)
			if http2 {
				SpeakHTTP2(base)
			}
			p := over(t, base)
			p.Lifetime = 10 * time.Second
			if http2 {
				Open(t)(p.RoundTrip(Get(t.Context(), "http://a/hang")))
			}
			for range 25 {
				getOK(t, p, "http://a")
				time.Sleep(time.Second)
			}
			Equal(t, "dials", p.Stats().Dials, 3)
		})
	}
}

func TestAConnectionPastItsLifetimeIsNotHandedToAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			Say("ok")(w, r)
		}))
		p.MaxConnections, p.Lifetime = 1, time.Second
		other := start(p, Get(t.Context(), "http://a"))
		getOK(t, p, "http://a")
		WantIs(t, <-other, nil)
		Equal(t, "reuses", p.Stats().Reuses, 0)
	})
}

func TestTheServersKeepAliveTimeoutShortensTheIdleLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Keep-Alive", "timeout=2")
			Say("ok")(w, r)
		}))
		for _, pause := range []time.Duration{0, 900 * time.Millisecond, 1500 * time.Millisecond} {
			time.Sleep(pause)
			getOK(t, p, "http://a")
		}
		Equal(t, "dials", p.Stats().Dials, 2)
	})
}

func TestCloseIdleConnectionsClosesIdleOnesAndSparesBusyOnes(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		finish := make(chan struct{})
		slow := Start(t, proto, func(w http.ResponseWriter, _ *http.Request) {
			Flush(w, "o")
			<-finish
			Flush(w, "k")
		})
		p := newPool(t)
		busy := Open(t)(p.RoundTrip(Get(t.Context(), slow.URL)))
		getOK(t, p, Start(t, proto, Say("ok")).URL)
		p.CloseIdleConnections()
		Equal(t, "stats", p.Stats(), pool.Stats{Open: 1, Dials: 2, Closed: pool.Closed{Dismissed: 1}})
		close(finish)
		Want(t, 200, "ok")(busy, nil)
		Equal(t, "open once it fell idle", p.Stats().Open, 0)
		getOK(t, p, slow.URL)
		Equal(t, "idle after a further request", p.Stats().Idle, 1)
	})
}

func TestAOneShotRequestAnnouncesCloseAndKeepsNothing(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) { Say(r.Header.Get("Connection"))(w, r) })
		for _, byBase := range []bool{false, true} {
			p, req, want := newPool(t), Get(t.Context(), server.URL), "close"
			p.Base.DisableKeepAlives, req.Close = byBase, !byBase
			if proto == HTTP2 {
				want = ""
			}
			Want(t, 200, want)(p.RoundTrip(req))
			Eventually(t, "it is closed", func() bool { return p.Stats().Closed == pool.Closed{OneShot: 1} })
		}
	})
}

// diesOnSecondRequest reads the second request of each of its first n connections, and closes.
func diesOnSecondRequest(t *testing.T, proto Protocol, n int) *Scripted {
	t.Helper()
	return Script(t, proto, func(c *Conn) {
		if proto == HTTP2 {
			f := c.HTTP2()
			for i := 0; ; i++ {
				stream, _ := f.Request()
				if stream == 0 || i == 1 && c.Index < n {
					return
				}
				f.OK(stream, "ok")
			}
		}
		for i := 0; c.Request() != nil && (i == 0 || c.Index >= n); i++ {
			c.Send(OK("ok"))
		}
	})
}

func TestAKeptConnectionThatDiesGetsOneResendIfThatIsSafe(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		for name, build := range map[string]func(context.Context, string) *http.Request{
			"GET": func(ctx context.Context, u string) *http.Request { return Get(ctx, u) },
			"PUT": func(ctx context.Context, u string) *http.Request {
				return NewRequest(ctx, "PUT", u, strings.NewReader(strings.Repeat("x", 40<<10)))
			},
			"POST with a key": func(ctx context.Context, u string) *http.Request { return Post(ctx, u, "x", "Idempotency-Key", "1") },
		} {
			server, p := diesOnSecondRequest(t, proto, 1), newPool(t)
			getOK(t, p, server.URL)
			Want(t, 200, "ok")(p.RoundTrip(build(t.Context(), server.URL)))
			Equal(t, name, []int{server.Accepted(), server.Requests()}, []int{2, 3})
		}
	})
}

func TestAPOSTThatTheServerReadIsNotResent(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := diesOnSecondRequest(t, proto, 1), newPool(t)
		getOK(t, p, server.URL)
		_, err := p.RoundTrip(Post(t.Context(), server.URL, "pay"))
		WantError(t, err, "EOF")
		Equal(t, "requests", server.Requests(), 2)
	})
}

func TestTheResendGoesToANewConnectionAndHappensOnce(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		if c.Index > 1 {
			return
		}
		both.Done()
		both.Wait()
		c.Send(OK("ok"))
		c.Request()
	})
	p := newPool(t)
	other := start(p, Get(t.Context(), server.URL))
	getOK(t, p, server.URL)
	WantIs(t, <-other, nil)
	_, err := p.RoundTrip(Get(t.Context(), server.URL))
	WantError(t, err, "EOF")
	Equal(t, "accepted, requests", []int{server.Accepted(), server.Requests()}, []int{3, 4})
}

func TestNoResendOnANewConnectionOrAfterAResponseByte(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		if c.Index == 1 {
			c.Send(OK("ok"))
			c.Request()
			c.Send("HTTP/1.1 2")
		}
	})
	p := newPool(t)
	WantError(t, <-start(p, Get(t.Context(), server.URL)), "EOF")
	getOK(t, p, server.URL)
	WantError(t, <-start(p, Get(t.Context(), server.URL)), "unexpected EOF")
	Equal(t, "requests", server.Requests(), 3)
}

// brokenPipe fails every write after the first.
type brokenPipe struct {
	net.Conn
	used bool
}

func (c *brokenPipe) Write(p []byte) (int, error) {
	if c.used {
		return 0, syscall.EPIPE
	}
	c.used = true
	return c.Conn.Write(p)
}

func TestAPOSTOfWhichNothingWasWrittenIsResent(t *testing.T) {
	server, p := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }), newPool(t)
	p.Base.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return &brokenPipe{Conn: conn}, err
	}
	for range 3 {
		Want(t, 200, "pay")(p.RoundTrip(Post(t.Context(), server.URL, "pay")))
	}
	Equal(t, "requests", server.Requests(), 3)
}

func TestTheIdleLimitRunsFromTheLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, InMemory(t, Say("ok")))
		for range 5 {
			getOK(t, p, "http://a")
			time.Sleep(29 * time.Second)
		}
		Equal(t, "dials", p.Stats().Dials, 1)
	})
}

func TestARequestThatListsCloseEndsItsConnectionWithATLSAlert(t *testing.T) {
	const alertRecord = 21
	next := make(chan byte, 1)
	server := Script(t, Plain, func(c *Conn) {
		config := ServerTLS()
		config.MaxVersion = tls.VersionTLS12 // Later versions hide a record's type.
		c.Conn = tls.Server(c.Raw, config)
		c.In.Reset(c.Conn)
		c.Request()
		c.Send(OK("ok"))
		kind, _ := bufio.NewReader(c.Raw).ReadByte()
		next <- kind
	})
	Want(t, 200, "ok")(newPool(t).RoundTrip(Get(t.Context(), strings.Replace(server.URL, "http", "https", 1), "Connection", "close")))
	Equal(t, "the next record", <-next, alertRecord)
}

func TestAHeaderThatListsCloseEndsItsConnection(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		p := newPool(t)
		Want(t, 200, "ok")(p.RoundTrip(Get(t.Context(), Start(t, proto, Say("ok")).URL, "Connection", "Close")))
		Eventually(t, "it is closed", func() bool { return p.Stats().Closed == pool.Closed{OneShot: 1} })
	})
}
