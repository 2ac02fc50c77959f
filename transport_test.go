package steady_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/capped"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

func installed(t *testing.T, base http.RoundTripper) (*steady.Transport, *http.Client) {
	client := &http.Client{Transport: base}
	t.Cleanup(client.CloseIdleConnections)
	return steady.Install(client), client
}

// eachStack runs test over our pool and over net/http's.
func eachStack(t *testing.T, test func(*testing.T, Protocol, *steady.Transport, *http.Client)) {
	Each(t, func(t *testing.T, proto Protocol) {
		for name, base := range map[string]http.RoundTripper{"pool": Base(), "stock": struct{ *http.Transport }{Base()}} {
			t.Run(name, func(t *testing.T) {
				transport, client := installed(t, base)
				transport.Retry.BaseDelay = time.Microsecond
				test(t, proto, transport, client)
			})
		}
	})
}

func TestTheDefaults(t *testing.T) {
	s := steady.New()
	Equal(t, "defaults", fmt.Sprint(s.Pool.MaxConnections, s.Pool.IdleTimeout, s.Redirect.Policy, s.Capped.MaxBody>>20, s.Retry.MaxRetries, s.Timeout),
		"6 30s SameHost(10) 64 2 0s")
}

func TestCallersQueueUnderNewButNotUnderInstall(t *testing.T) {
	const callers = 150
	for name, c := range map[string]struct {
		upgrade func(*http.Transport) *steady.Transport
		atOnce  int32
	}{
		"New": {func(base *http.Transport) *steady.Transport {
			s := steady.New()
			s.Pool.Base = base
			return s
		}, 6},
		"Install": {func(base *http.Transport) *steady.Transport { return steady.Install(&http.Client{Transport: base}) }, callers},
	} {
		synctest.Test(t, func(t *testing.T) {
			var arrived atomic.Int32
			release := make(chan struct{})
			s := c.upgrade(InMemory(t, func(http.ResponseWriter, *http.Request) {
				arrived.Add(1)
				<-release
			}))
			defer s.CloseIdleConnections()
			var calls sync.WaitGroup
			for range callers {
				calls.Go(func() { Want(t, 200, "")(s.Client().Get("http://a")) })
			}
			synctest.Wait()
			atOnce := arrived.Load()
			close(release)
			calls.Wait()
			Equal(t, "requests at once under "+name, atOnce, c.atOnce)
		})
	}
}

func TestARequestPassesEveryLayer(t *testing.T) {
	eachStack(t, func(t *testing.T, proto Protocol, s *steady.Transport, client *http.Client) {
		var busy atomic.Bool
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case busy.CompareAndSwap(false, true):
				w.WriteHeader(503)
			case r.URL.Path == "/":
				http.Redirect(w, r, "/echo", http.StatusFound)
			default:
				_, _ = io.Copy(w, r.Body)
			}
		})
		s.Capped.MaxBody, s.Timeout = 5, time.Minute
		ctx, tracker := retry.Track(t.Context())
		resp := Want(t, 200, "hello")(client.Do(NewRequest(ctx, "PUT", server.URL, strings.NewReader("hello"))))
		Equal(t, "attempts", tracker.Attempts(), 2)
		Equal(t, "the final request", resp.Request.Method+resp.Request.URL.Path, "PUT/echo")
		WantIs(t, resp.Request.Context().Err(), nil)
		_, err := Text(client.Do(Post(ctx, server.URL+"/echo", "hello!")))
		WantIs(t, err, capped.ErrBodyTooLarge)
	})
}

func TestGetAndPostTakeHeadersATimeoutAndRedirectsOffAndAnErrorStatusIsAResponse(t *testing.T) {
	eachStack(t, func(t *testing.T, proto Protocol, _ *steady.Transport, client *http.Client) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				<-r.Context().Done()
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(map[string]int{"GET": 302, "POST": 404}[r.Method])
			fmt.Fprint(w, r.Header.Get("Content-Type"), string(body))
		})
		Want(t, 404, "text/xdata")(client.Do(Post(t.Context(), server.URL, "data", "Content-Type", "text/x")))
		Want(t, 302, "")(client.Do(Get(redirect.WithPolicy(t.Context(), redirect.Never()), server.URL)))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := client.Do(Get(ctx, server.URL+"/slow"))
		WantIs(t, err, context.DeadlineExceeded)
	})
}

func TestTimeoutCoversRedirectsAndRetriesButNotTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, client := installed(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/loop":
				time.Sleep(400 * time.Millisecond)
				http.Redirect(w, r, "/loop", http.StatusFound)
			case "/busy":
				w.Header().Set("Retry-After", "2")
				w.WriteHeader(503)
			case "/slow-body":
				w.Header().Set("ETag", `"1"`)
				w.Header().Set("Content-Length", "2")
				Flush(w, "o")
				time.Sleep(time.Hour)
				Flush(w, "k")
			}
		}))
		s.Timeout = time.Second
		began := time.Now()
		Want(t, 503, "")(client.Get("http://a/busy"))
		_, err := client.Get("http://a/loop")
		WantIs(t, err, context.DeadlineExceeded)
		Equal(t, "time", time.Since(began), time.Second)
		Want(t, 200, "ok")(client.Get("http://a/slow-body"))
	})
}

func TestABodyHealsAfterTimeoutHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, client := installed(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"1"`)
			if r.Header.Get("Range") == "" {
				Flush(w, "o")
				time.Sleep(time.Hour)
				Cut(w, "")
			}
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("ok"))
		}))
		s.Timeout = time.Second
		Want(t, 200, "ok")(client.Get("http://a"))
	})
}

func TestTimeoutCoversWaitingAndKeepsTheWaitError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, client := installed(t, InMemory(t, Hang))
		s.Timeout, s.Pool.MaxConnections = time.Second, 1
		Open(t)(client.Get("http://a"))
		_, err := client.Get("http://a")
		_, waited := errors.AsType[*pool.WaitError](err)
		Equal(t, "waited, timed out, canceled", []bool{waited, errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled)}, []bool{true, true, false})
	})
}

func TestTimeoutGivesItsOwnErrorOverEveryProtocol(t *testing.T) {
	eachStack(t, func(t *testing.T, proto Protocol, s *steady.Transport, client *http.Client) {
		s.Timeout = 20 * time.Millisecond
		url := Start(t, proto, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).URL
		_, err := client.Get(url)
		WantIs(t, err, context.DeadlineExceeded)
		WantError(t, err, "timeout awaiting response headers")
		s.Timeout = -1
		_, err = client.Get(url)
		WantError(t, err, "Timeout is negative")
	})
}

func TestWrappersKeepTrailersAndABareEOF(t *testing.T) {
	eachStack(t, func(t *testing.T, proto Protocol, s *steady.Transport, client *http.Client) {
		s.Timeout, client.Timeout = time.Minute, time.Minute
		headRead := make(chan struct{})
		resp := Open(t)(client.Get(Start(t, proto, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"1"`)
			Flush(w, "ok")
			<-headRead
			w.Header().Set(http.TrailerPrefix+"Sum", "1")
		}).URL))
		close(headRead)
		var err error
		for err == nil {
			_, err = resp.Body.Read(make([]byte, 1))
		}
		Equal(t, "bare EOF", err == io.EOF, true)
		Equal(t, "trailer", resp.Trailer, http.Header{"Sum": {"1"}})
	})
}

func TestAnUpgradedBodyStaysWritableUnderEveryLayer(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		c.Send("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(c, c.In)
	})
	s, client := installed(t, Base())
	s.Timeout = time.Minute
	resp := Open(t)(client.Do(Get(capped.WithLimit(t.Context(), 99), server.URL, "Connection", "upgrade", "Upgrade", "echo")))
	conn, _ := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	})
	_, _ = io.WriteString(conn, "ping")
	WantIs(t, conn.CloseWrite(), nil)
	Want(t, 101, "ping")(resp, nil)
}

func TestNoLayerKeepsADroppedBodyFromBeingCollected(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Location", "http://other/")
		w.WriteHeader(map[string]int{"": 200, "moved": 302}[r.URL.RawQuery])
		Hang(w, r)
	})
	s, client := installed(t, Base())
	s.Timeout, s.Pool.MaxConnections, s.Pool.Logger = time.Minute, 2, slog.New(slog.DiscardHandler)
	for _, query := range []string{"", "moved"} {
		resp, err := client.Do(Get(t.Context(), server.URL+"?"+query))
		WantIs(t, err, nil)
		_, _ = resp.Body.Read(make([]byte, 5))
	}
	Eventually(t, "both were found", func() bool {
		runtime.GC()
		return s.Pool.Stats().Closed.Leaked == 2
	})
}

func TestThePoolsResendStaysOnUnderDisable(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		c.Send(OK("ok"))
		_, _ = c.In.ReadByte()
	})
	_, client := installed(t, Base())
	for range 2 {
		Want(t, 200, "ok")(client.Do(Get(retry.Disable(t.Context()), server.URL)))
	}
}

func TestCloseIdleConnectionsReachesThePoolThroughMiddleware(t *testing.T) {
	s, client := installed(t, Base())
	s.Retry.Next = RoundTripFunc(s.Pool.RoundTrip)
	Want(t, 200, "ok")(client.Get(Start(t, Plain, Say("ok")).URL))
	client.CloseIdleConnections()
	Equal(t, "closed", s.Pool.Stats().Closed, pool.Closed{Dismissed: 1})
}

type idleCloser struct {
	http.RoundTripper
	calls int
}

func (c *idleCloser) CloseIdleConnections() { c.calls++ }

func TestEveryLayerForwardsCloseIdleConnections(t *testing.T) {
	next := new(idleCloser)
	steady.Wrap(next).Client().CloseIdleConnections()
	Equal(t, "calls", next.calls, 1)
}

func TestZeroValuesWorkAndBrokenInputsDoNotPanic(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.Redirect(w, r, "/b", http.StatusFound)
		}
	})
	Want(t, 200, "")(new(steady.Transport).Client().Get(server.URL))
	for _, rt := range []http.RoundTripper{new(steady.Transport), steady.Wrap(nil), steady.Install(nil), new(redirect.Transport), new(capped.Transport), new(retry.Transport)} {
		client := &http.Client{Transport: rt}
		Want(t, 200, "")(client.Get(server.URL))
		client.CloseIdleConnections()
		_, err := rt.RoundTrip(new(http.Request))
		WantError(t, err, "nil Request.URL")
	}
	_, err := steady.Wrap(RoundTripFunc(func(*http.Request) (*http.Response, error) { return nil, nil })).RoundTrip(Get(t.Context(), "http://a"))
	WantError(t, err, "nil *Response")
}

func TestTheFinalRequestOfAChainCanBeSentAgainAfterItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, client := installed(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/old" {
				http.Redirect(w, r, "/new", http.StatusFound)
			}
		}))
		s.Timeout = time.Second
		resp := Want(t, 200, "")(client.Get("http://a/old"))
		time.Sleep(time.Minute)
		Want(t, 200, "")(client.Do(resp.Request.Clone(t.Context())))
	})
}
