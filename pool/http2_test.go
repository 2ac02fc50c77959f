package pool_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/fault"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAColdBurstEndsOnOneHTTP2Connection(t *testing.T) {
	server, p := Start(t, HTTP2, Say("ok")), newPool(t)
	burst(t, 50, 1, func(string) error { return <-start(p, Get(t.Context(), server.URL)) })
	Eventually(t, "one is left", func() bool { s := p.Stats(); return s.Open == 1 && s.Dialing == 0 })
}

func TestAColdBurstRespectsASmallStreamLimit(t *testing.T) {
	server, p := Start(t, HTTP2, Say("ok"), oneStream), newPool(t)
	p.MaxConnections = 1
	burst(t, 50, 4, func(string) error { return <-start(p, Post(t.Context(), server.URL, "x")) })
	Equal(t, "accepted, requests", []int{server.Accepted(), server.Requests()}, []int{1, 200})
}

func TestGracefulGoAwayCostsNoRequest(t *testing.T) {
	for _, limit := range []int{1, 6} {
		var seen sync.Map
		var count atomic.Int32
		server := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
			id, _ := io.ReadAll(r.Body)
			if _, twice := seen.LoadOrStore(string(id), true); twice {
				t.Errorf("%s arrived twice", id)
			}
			if count.Add(1)%7 == 0 {
				w.Header().Set("Connection", "close") // The server sends GOAWAY.
			}
		})
		p := newPool(t)
		p.MaxConnections = limit
		burst(t, 24, 20, func(id string) error { return <-start(p, Post(t.Context(), server.URL, id)) })
		Equal(t, "requests", count.Load(), 480)
	}
}

func TestAPOSTAboveAGoAwayIsSentAgainWithItsBody(t *testing.T) {
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2()
		if c.Index < 2 {
			f.Request()
			_ = f.WriteGoAway(0, []http2.ErrCode{http2.ErrCodeNo, http2.ErrCodeEnhanceYourCalm}[c.Index], nil)
		}
		f.Echo()
	})
	Want(t, 200, "pay")(newPool(t).RoundTrip(Post(t.Context(), server.URL, "pay")))
	Equal(t, "accepted", server.Accepted(), 3)
}

func TestAPOSTThatAGoAwayCoversIsNotSentAgain(t *testing.T) {
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2()
		stream, _ := f.Request()
		_ = f.WriteGoAway(stream, http2.ErrCodeNo, nil)
	})
	err := <-start(newPool(t), Post(t.Context(), server.URL, "pay"))
	WantError(t, err, "GOAWAY")
	Equal(t, "network, unsent", []bool{fault.Network(err), fault.Unsent(err)}, []bool{true, false})
	Equal(t, "requests", server.Requests(), 1)
}

func TestAnIdleConnectionThatGotAGoAwayIsReplaced(t *testing.T) {
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2()
		stream, body := f.Request()
		_ = f.WriteGoAway(stream, http2.ErrCodeNo, nil)
		f.OK(stream, body)
		c.AwaitClose()
	})
	p := newPool(t)
	p.MaxConnections = 1
	for range 3 {
		Want(t, 200, "once")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, &Body{Reader: strings.NewReader("once")})))
	}
}

// mutedConn stops forwarding in both directions, without closing.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestAPingFindsARelayThatStoppedForwarding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := InMemory(t, Say("ok"))
		SpeakHTTP2(base)
		connect, muted := base.DialContext, new(atomic.Bool)
		base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := connect(ctx, network, address)
			muted.Store(false)
			return mutedConn{conn, muted}, err
		}
		p := over(t, base)
		p.IdleTimeout = 0
		getOK(t, p, "http://a")
		time.Sleep(time.Minute)
		Equal(t, "open while it is idle", p.Stats().Open, 1)
		muted.Store(true)
		WantError(t, <-start(p, Post(within(t, time.Minute), "http://a", "x")), "connection lost")
		Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), "http://a", "x")))
		Equal(t, "dials", p.Stats().Dials, 2)
	})
}

func TestIdleLimitsHoldForHTTP2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := InMemory(t, Say("ok"))
		SpeakHTTP2(base)
		dialer := &Dialer{Next: base.DialContext}
		base.DialContext = dialer.DialContext
		p := over(t, base)
		p.MaxIdle = 5
		for i := range 100 {
			Equal(t, "protocol", getOK(t, p, fmt.Sprintf("http://h%d", i)).ProtoMajor, 2)
		}
		Equal(t, "sockets", dialer.Open(), p.MaxIdle)
		time.Sleep(p.IdleTimeout + time.Second)
		Equal(t, "sockets after the idle timeout", dialer.Open(), 0)
	})
}

func TestHTTP2OverTLSKeepsItsSchemeAndState(t *testing.T) {
	server := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.TLS != nil) })
	resp := Want(t, 200, "true")(newPool(t).RoundTrip(Get(t.Context(), server.URL)))
	Equal(t, "ALPN", resp.TLS.NegotiatedProtocol, "h2")
}

func TestTheResendsFromALostConnectionShareANewOne(t *testing.T) {
	const polls = 40
	server, p := Start(t, HTTP2, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), newPool(t)
	for range polls {
		start(p, Get(t.Context(), server.URL))
	}
	Eventually(t, "all are held on one connection", func() bool {
		return server.Requests() == polls && p.Stats().Open == 1 && p.Stats().Dialing == 0
	})
	server.CloseClientConnections()
	// The first request had a new connection, and so gets no resend.
	Eventually(t, "they are held again", func() bool { return server.Requests() == 2*polls-1 })
	Equal(t, "waiting", p.Stats().Waiting, 0)
}

func TestTheLimitHoldsThroughTheResendsFromLostConnections(t *testing.T) {
	const polls = 20
	server, p, dialer := Start(t, HTTP2, neverAnswer), newPool(t), new(Dialer)
	p.MaxConnections, p.Base.DialContext = 1, dialer.DialContext
	for range 10 {
		ctx, cancel := context.WithCancel(t.Context())
		before := server.Requests()
		var running sync.WaitGroup
		for range polls {
			running.Go(func() { _, _ = p.RoundTrip(Get(ctx, server.URL)) })
		}
		Eventually(t, "all are held", func() bool { return server.Requests() == before+polls })
		server.CloseClientConnections()
		Eventually(t, "they are held again", func() bool { return server.Requests() == before+2*polls-1 })
		cancel()
		running.Wait()
		Eventually(t, "the origin is forgotten", func() bool {
			p.CloseIdleConnections()
			return len(p.OriginStats()) == 0
		})
	}
	Equal(t, "sockets at once", dialer.Peak(), 1)
}

func TestReadingAfterCloseDoesNotUpsetFlowControl(t *testing.T) {
	sent := make(chan struct{})
	server := Start(t, HTTP2, func(w http.ResponseWriter, _ *http.Request) {
		Flush(w, strings.Repeat("x", 3<<20))
		close(sent)
	})
	resp := Open(t)(newPool(t).RoundTrip(Get(t.Context(), server.URL)))
	<-sent
	_ = resp.Body.Close()
	for range 2000 {
		_, err := resp.Body.Read(make([]byte, 1))
		WantError(t, err, "closed")
	}
}

func TestAnUploadThatOutlastsItsResponseIsEnded(t *testing.T) {
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1})
		for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
			if _, ok := frame.(*http2.HeadersFrame); ok {
				const status204 = 0x89 // in HPACK's static table
				_ = f.WriteHeaders(http2.HeadersFrameParam{StreamID: frame.Header().StreamID, BlockFragment: []byte{status204}, EndHeaders: true, EndStream: true})
			}
		}
	})
	p := newPool(t)
	p.MaxConnections = 1
	source, _ := io.Pipe()
	body := &Body{Reader: source}
	Want(t, 204, "")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, body)))
	Want(t, 204, "")(p.RoundTrip(Get(t.Context(), server.URL)))
	Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
}

func TestASpareConnectionIsKeptBesideOneThatGotAGoAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := slowDials(InMemory(t, goAwayOrOK), 100*time.Millisecond)
		SpeakHTTP2(base)
		p := over(t, base)
		Open(t)(p.RoundTrip(Get(t.Context(), "http://a/hang")))
		for _, want := range []error{context.DeadlineExceeded, nil} {
			time.Sleep(time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			WantIs(t, <-start(p, Get(ctx, "http://a")), want)
			cancel()
		}
	})
}

func TestALateResendJoinsTheReplacementConnection(t *testing.T) {
	server, p := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/poll" {
			<-r.Context().Done()
		}
		Say("ok")(w, r)
	}), newPool(t)
	p.MaxConnections = 1
	getOK(t, p, server.URL)
	replaced := make(chan struct{})
	late := NewRequest(t.Context(), "PUT", server.URL+"/poll", strings.NewReader("x"))
	late.GetBody = func() (io.ReadCloser, error) {
		<-replaced
		return io.NopCloser(strings.NewReader("x")), nil
	}
	wrote := make(chan struct{})
	start(p, late.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { wrote <- struct{}{} },
	})))
	<-wrote
	start(p, Get(t.Context(), server.URL+"/poll"))
	Eventually(t, "both are held", func() bool { return server.Requests() == 3 })
	server.CloseClientConnections()
	Eventually(t, "the first is held again", func() bool { return server.Requests() == 4 })
	close(replaced)
	<-wrote
	getOK(t, p, server.URL)
}

func TestARequestThatWasReportedAsWrittenLeavesBeforeTheClose(t *testing.T) {
	var arrived atomic.Int32
	server := Script(t, HTTP2, func(c *Conn) {
		f := c.HTTP2()
		for frame, err := f.ReadFrame(); err == nil; frame, err = f.ReadFrame() {
			if _, ok := frame.(*http2.HeadersFrame); ok {
				arrived.Add(1)
			}
		}
	})
	p := newPool(t)
	p.Base.DisableKeepAlives = true
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { cancel() }})
		WantIs(t, <-start(p, Post(ctx, server.URL, "x")), context.Canceled)
	}
	Eventually(t, "all have arrived", func() bool { return arrived.Load() == 20 })
}

func TestEarlyAnswersOverHTTP2(t *testing.T) {
	server := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/hints":
			w.WriteHeader(103)
			w.WriteHeader(103)
		case "/endless":
			w.Header().Set("Link", strings.Repeat("x", 1000))
			for r.Context().Err() == nil {
				w.WriteHeader(103)
			}
		case "/guarded":
			w.WriteHeader(401)
		default:
			w.WriteHeader(413)
		}
	})
	p := newPool(t)
	p.Base.ExpectContinueTimeout = time.Hour
	Want(t, 200, "")(p.RoundTrip(Get(t.Context(), server.URL+"/hints")))
	WantError(t, <-start(p, Get(t.Context(), server.URL+"/endless")), "header list too large")
	for status, req := range map[int]*http.Request{
		401: NewRequest(t.Context(), "PUT", server.URL+"/guarded", &Body{Reader: panicky{}}, "Expect", "100-continue"),
		413: NewRequest(t.Context(), "PUT", server.URL, &Body{Reader: io.LimitReader(Endless('x'), 64<<20)}),
	} {
		Want(t, status, "")(p.RoundTrip(req))
		body, _ := req.Body.(*Body)
		Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
	}
}
