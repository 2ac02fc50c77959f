package pool_test

import (
	"context"
	"net/http"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// over returns a pool that must have given back every slot when the test ends.
func over(t *testing.T, base *http.Transport) *pool.Transport {
	t.Helper()
	p := pool.From(base)
	t.Cleanup(func() {
		Eventually(t, "every slot is given back", func() bool {
			p.CloseIdleConnections()
			s := p.Stats()
			return s.Open == 0 && s.Idle == 0 && s.Dialing == 0 && s.Waiting == 0 && len(p.OriginStats()) == 0
		})
	})
	return p
}

func newPool(t *testing.T) *pool.Transport {
	t.Helper()
	return over(t, Base())
}

// eachSocket runs test over HTTP/1.1, with and without TLS, for each way of looking into an idle connection.
func eachSocket(t *testing.T, test func(*testing.T, Protocol, *pool.Transport)) {
	t.Helper()
	Each(t, func(t *testing.T, proto Protocol) {
		for name, dialer := range map[string]*Dialer{"bare": nil, "wrapped": {}, "parked": {HideDescriptor: true}} {
			t.Run(name, func(t *testing.T) {
				p := newPool(t)
				if dialer != nil {
					p.Base.DialContext = dialer.DialContext
				}
				test(t, proto, p)
			})
		}
	}, Plain, TLS)
}

// answerAll replies to every request on c with the same text.
func answerAll(c *Conn, text string) {
	for c.Request() != nil {
		c.Send(text)
	}
}

// start runs a request on its own goroutine.
func start(rt http.RoundTripper, req *http.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := Text(rt.RoundTrip(req))
		done <- err
	}()
	return done
}

// okOrHang holds the body open for the path /hang.
func okOrHang(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hang" {
		Hang(w, r)
	} else {
		Say("ok")(w, r)
	}
}

func getOK(t *testing.T, p *pool.Transport, url string) *http.Response {
	t.Helper()
	return Want(t, 200, "ok")(p.RoundTrip(Get(context.Background(), url)))
}

func oneStream(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1} }
