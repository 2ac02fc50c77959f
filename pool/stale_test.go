package pool_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

const stray408 = "HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"

// spoilers are what a server may do to an idle connection.
var spoilers = map[string]func(*Conn){
	"a 408":           func(c *Conn) { c.Send(stray408) },
	"a 408 and close": func(c *Conn) { c.Send(stray408); _ = c.Close() },
	"a close":         func(c *Conn) { _ = c.Close() },
	"a half-close":    func(c *Conn) { _ = c.Raw.CloseWrite() },
	"a reset":         (*Conn).Reset,
	"half a header":   func(c *Conn) { _, _ = c.Raw.Write([]byte("\x17\x03")) },
	"half a record":   func(c *Conn) { _, _ = c.Raw.Write([]byte("\x17\x03\x03\x00\x40abc")) },
}

// spoilFirst answers one request on its first connection, and spoils that once idle is closed.
func spoilFirst(t *testing.T, idle <-chan struct{}, spoil func(*Conn)) func(*Conn) {
	return func(c *Conn) {
		if c.Index > 0 {
			answerAll(c, OK("ok"))
			return
		}
		c.Request()
		c.Send(OK("ok"))
		Await(t, idle)
		spoil(c)
		c.Request()
	}
}

// wantPOSTArrivesOnce sends a body that cannot be had again, after a first request.
func wantPOSTArrivesOnce(t *testing.T, p *pool.Transport, server *Scripted) {
	t.Helper()
	body := &Body{Reader: strings.NewReader("data")}
	Want(t, 200, "ok")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, body)))
	Eventually(t, "the body is closed once", func() bool { return body.Closes.Load() == 1 })
	Equal(t, "requests", server.Requests(), 2)
	Equal(t, "closed", p.Stats().Closed, pool.Closed{Stale: 1})
}

func TestAnIdleConnectionThatWasSpoiledCostsNoRequest(t *testing.T) {
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				idle, p, dialer := make(chan struct{}), newPool(t), new(Dialer)
				arrived := watchArrivals(t, dialer)
				p.Base.DialContext = dialer.DialContext
				server := Script(t, proto, spoilFirst(t, idle, spoil))
				getOK(t, p, server.URL)
				close(idle)
				arrived(1)
				wantPOSTArrivesOnce(t, p, server)
			}, Plain, TLS)
		})
	}
}

func TestASpoiledConnectionWithoutADescriptorCostsNoRequest(t *testing.T) {
	for _, name := range []string{"a 408", "a 408 and close", "a close"} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, func(t *testing.T, proto Protocol) {
				idle := make(chan struct{})
				server, base := ScriptInMemory(t, proto, spoilFirst(t, idle, spoilers[name]))
				p := over(t, base)
				getOK(t, p, server.URL)
				close(idle)
				synctest.Wait()
				wantPOSTArrivesOnce(t, p, server)
			}, Plain, TLS)
		})
	}
}

// corked holds back what is written to it, while it has a buffer.
type corked struct {
	net.Conn
	held *bufio.Writer
}

func (c *corked) Write(p []byte) (int, error) {
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

func TestAStrayResponseInATLSRecordThatArrivesWithTheAnswerIsNobodys(t *testing.T) {
	for _, dialer := range []*Dialer{{}, {HideDescriptor: true}} {
		server := Script(t, Plain, func(c *Conn) {
			socket := &corked{Conn: c.Raw}
			secure := tls.Server(socket, ServerTLS())
			c.In.Reset(secure)
			c.Request()
			socket.held = bufio.NewWriter(c.Raw)
			_, _ = io.WriteString(secure, OK("ok"))
			_, _ = io.WriteString(secure, stray408)
			_ = socket.held.Flush()
			c.Request()
		})
		p := newPool(t)
		p.Base.DialContext = dialer.DialContext
		for range 10 {
			Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), strings.Replace(server.URL, "http", "https", 1), "x")))
		}
		Equal(t, "requests", server.Requests(), 10)
	}
}

func TestEachOfManyRequestsThatStartTogetherFindsItsSpoiledConnection(t *testing.T) {
	const callers = 24
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				var allOpen sync.WaitGroup
				allOpen.Add(callers)
				idle := make(chan struct{})
				server := Script(t, proto, func(c *Conn) {
					r := c.Responder(proto)
					if c.Index < callers && r.Next() {
						var body strings.Builder
						r.Upload(&body)
						allOpen.Done()
						allOpen.Wait()
						r.Answer(200, body.String())
					}
					if c.Index < callers && c.Index%2 == 0 {
						Await(t, idle)
						spoil(c)
						c.Request()
						return
					}
					echoRest(r)
				})
				p, dialer := newPool(t), new(Dialer)
				arrived := watchArrivals(t, dialer)
				p.MaxConnections, p.Base.DialContext = callers, dialer.DialContext
				postTogether(t, p, server.URL, callers)
				close(idle)
				arrived(callers / 2)
				postTogether(t, p, server.URL, callers)
				Equal(t, "requests", server.Requests(), 2*callers)
				Equal(t, "failed", p.Stats().Closed.Failed, 0)
			}, Plain, TLS)
		})
	}
}

// postTogether wants each caller's own text back.
func postTogether(t *testing.T, p *pool.Transport, url string, callers int) {
	t.Helper()
	burst(t, callers, 1, func(id string) error {
		text, err := Text(p.RoundTrip(Post(patiently(t), url, id)))
		if err == nil && text != id {
			err = fmt.Errorf("caller %s got %q", id, text)
		}
		return err
	})
}

func TestAStray408ThatIsThereWhenAWaiterGetsTheConnectionIsNobodys(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		const callers = 20
		server, p := Script(t, proto, func(c *Conn) { answerAll(c, OK("ok")+stray408) }), newPool(t)
		p.MaxConnections = 2
		burst(t, callers, 3, func(string) error {
			text, err := Text(p.RoundTrip(Post(patiently(t), server.URL, "x")))
			if err == nil && text != "ok" {
				err = fmt.Errorf("got %q", text)
			}
			return err
		})
		Equal(t, "requests", server.Requests(), 3*callers)
	}, Plain, TLS)
}

func TestA408ThatArrivesDuringAHookIsNobodysResponse(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		inHook, p, dialer := make(chan struct{}), newPool(t), new(Dialer)
		arrived := watchArrivals(t, dialer)
		p.Base.DialContext = dialer.DialContext
		server := Script(t, proto, spoilFirst(t, inHook, spoilers["a 408"]))
		getOK(t, p, server.URL)
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			if info.Reused {
				close(inHook)
				arrived(1)
			}
		}})
		Want(t, 200, "ok")(p.RoundTrip(Post(ctx, server.URL, "pay")))
	}, Plain, TLS)
}
