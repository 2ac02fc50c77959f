package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// limitedServer is an HTTP/2 connection that takes a millisecond over each request,
// and refuses streams beyond a limit that changes.
type limitedServer struct {
	mu     sync.Mutex
	frames *Frames
	limit  uint32
	open   map[uint32]string // the bodies so far
}

func (s *limitedServer) setLimit(limit uint32) {
	s.limit = limit
	_ = s.frames.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: limit})
}

func (s *limitedServer) after(d time.Duration, f func()) {
	time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
	})
}

// serve calls onRequest with the number of each request.
func (s *limitedServer) serve(onRequest func(n int)) {
	for n := 0; ; {
		frame, err := s.frames.ReadFrame()
		if err != nil {
			return
		}
		s.mu.Lock()
		id := frame.Header().StreamID
		switch frame := frame.(type) {
		case *http2.SettingsFrame:
			if !frame.IsAck() {
				_ = s.frames.WriteSettingsAck()
			}
		case *http2.HeadersFrame:
			n++
			onRequest(n)
			if len(s.open) < int(s.limit) {
				s.open[id] = ""
			} else {
				_ = s.frames.WriteRSTStream(id, http2.ErrCodeRefusedStream)
			}
		case *http2.DataFrame:
			s.receive(frame)
		}
		s.mu.Unlock()
	}
}

func (s *limitedServer) receive(frame *http2.DataFrame) {
	id := frame.StreamID
	if frame.Length > 0 {
		_ = s.frames.WriteWindowUpdate(0, frame.Length)
	}
	if _, accepted := s.open[id]; !accepted {
		return
	}
	s.open[id] += string(frame.Data())
	if frame.StreamEnded() {
		s.after(time.Millisecond, func() {
			s.frames.OK(id, s.open[id])
			delete(s.open, id)
		})
	}
}

func TestEveryPUTOfABurstFinishesWhileTheStreamLimitChanges(t *testing.T) {
	for name, change := range map[string]func(s *limitedServer, n int){
		"it drops": func(s *limitedServer, n int) {
			if n == 30 {
				s.setLimit(10)
			}
		},
		"it flaps": func(s *limitedServer, n int) {
			if n%20 == 0 {
				s.setLimit(uint32(100 - n%40/20*95))
			}
		},
		"it is 0 for a while": func(s *limitedServer, n int) {
			if n == 30 {
				s.setLimit(0)
				s.after(300*time.Millisecond, func() { s.setLimit(100) })
			}
		},
	} {
		for _, limit := range []int{1, 6} {
			t.Run(fmt.Sprint(name, "/limit ", limit), func(t *testing.T) {
				server := Script(t, HTTP2, func(c *Conn) {
					s := &limitedServer{frames: c.HTTP2(), open: map[uint32]string{}}
					s.setLimit(100)
					s.serve(func(n int) { change(s, n) })
				})
				p := newPool(t)
				p.MaxConnections = limit
				burst(t, 100, 3, func(id string) error {
					text, err := Text(p.RoundTrip(NewRequest(patiently(t), "PUT", server.URL, strings.NewReader(id))))
					if err == nil && text != id {
						err = fmt.Errorf("%s got the answer of %s", id, text)
					}
					return err
				})
			})
		}
	}
}

func TestAServerThatAllowsNoStreamAtFirstGetsNoStormOfHandshakes(t *testing.T) {
	opens := time.Now().Add(300 * time.Millisecond)
	server := Script(t, HTTP2, func(c *Conn) {
		s := &limitedServer{frames: c.HTTP2(http2.Setting{ID: http2.SettingMaxConcurrentStreams}), open: map[uint32]string{}}
		s.after(time.Until(opens), func() { s.setLimit(100) })
		s.serve(func(int) {})
	})
	Want(t, 200, "pay")(newPool(t).RoundTrip(Post(patiently(t), server.URL, "pay")))
	wantAtMost(t, "handshakes", server.Accepted(), 7)
}

func TestABurstToAnOriginThatIsKnownToSpeakHTTP2DialsOnce(t *testing.T) {
	for how, forget := range map[string]func(*Server, *pool.Transport){
		"after CloseIdleConnections": func(_ *Server, p *pool.Transport) { p.CloseIdleConnections() },
		"after the server's close":   func(s *Server, _ *pool.Transport) { s.CloseClientConnections() },
	} {
		t.Run(how, func(t *testing.T) {
			server, p := Start(t, HTTP2, Say("ok")), newPool(t)
			getOK(t, p, server.URL)
			forget(server, p)
			Eventually(t, "nothing is open", func() bool { return p.Stats().Open == 0 })
			burst(t, 50, 1, func(string) error { return <-start(p, Post(t.Context(), server.URL, "x")) })
			Equal(t, "dials", p.Stats().Dials, 2)
		})
	}
}

func TestABurstWithPriorKnowledgeDialsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := slowDials(InMemory(t, takes(time.Second)), 100*time.Millisecond)
		SpeakHTTP2(base)
		p := over(t, base)
		burst(t, 50, 1, func(string) error { return <-start(p, Get(t.Context(), "http://a")) })
		Equal(t, "dials, waits at the limit", []int64{p.Stats().Dials, p.Stats().Waits}, []int64{1, 0})
	})
}

func TestABurstBehindOneDialFailsTogetherWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		base := slowDials(&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, refused }}, 100*time.Millisecond)
		SpeakHTTP2(base)
		p, began := over(t, base), time.Now()
		burst(t, 50, 1, func(string) error {
			if err := <-start(p, Get(t.Context(), "http://a")); !errors.Is(err, refused) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		})
		wantAtMost(t, "time", time.Since(began), 200*time.Millisecond)
	})
}

func TestABurstSpreadsOutWhenAnOriginNoLongerSpeaksHTTP2(t *testing.T) {
	const callers = 10
	var arrived sync.WaitGroup
	arrived.Add(callers)
	modern, p := Start(t, HTTP2, Say("ok")), newPool(t)
	older := Start(t, TLS, func(http.ResponseWriter, *http.Request) {
		arrived.Done()
		arrived.Wait()
	})
	var current atomic.Pointer[Server]
	p.Base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, current.Load().Listener.Addr().String())
	}
	current.Store(modern)
	getOK(t, p, "https://example.com")
	p.CloseIdleConnections()
	current.Store(older)
	burst(t, callers, 1, func(string) error { return <-start(p, Get(patiently(t), "https://example.com")) })
}
