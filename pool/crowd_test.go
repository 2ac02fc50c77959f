package pool_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// On one core, requests that start together have their connections checked together.
func TestSpoiledConnectionsAreFoundAmongManyRequestsThatStartTogether(t *testing.T) {
	const callers, stray = 24, "HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"
	const behindTheAnswer = "a 408 that TLS reads with the answer"
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	spoilers := map[string]func(*Conn){
		behindTheAnswer: func(c *Conn) { c.Send(stray) },
		"a 408":         func(c *Conn) { c.Send(stray) },
		"a half-close":  func(c *Conn) { _ = c.Raw.CloseWrite() },
		"a reset":       (*Conn).Reset,
		"half a record": func(c *Conn) { _, _ = c.Raw.Write([]byte("\x17\x03")) },
	}
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				var asked, spoiled sync.WaitGroup
				asked.Add(callers)
				spoiled.Add(callers / 2)
				idle := make(chan struct{})
				server := Script(t, proto, func(c *Conn) {
					if c.Index < callers {
						text, _ := echo(c)
						asked.Done()
						asked.Wait()
						c.Send(text)
					}
					if c.Index < callers && c.Index%2 == 0 {
						if name != behindTheAnswer {
							<-idle
						}
						spoil(c)
						spoiled.Done()
						c.Request()
						return
					}
					for text, ok := echo(c); ok; text, ok = echo(c) {
						c.Send(text)
					}
				})
				p := newPool(t)
				p.MaxConnections = callers
				postTogether(t, p, server.URL, callers)
				close(idle)
				spoiled.Wait()
				time.Sleep(20 * time.Millisecond) // What was sent is to arrive before the next requests.
				postTogether(t, p, server.URL, callers)
				Equal(t, "requests", server.Requests(), 2*callers)
				closed := p.Stats().Closed
				Equal(t, "some stale, none failed", []bool{closed.Stale > 0, closed.Failed == 0}, []bool{true, true})
			}, Plain, TLS)
		})
	}
}

func TestARequestThatIsCanceledInABatchIsNotSent(t *testing.T) {
	const tries = 20
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, okOrHang)
		for range tries {
			p := newPool(t)
			Open(t)(p.RoundTrip(Get(t.Context(), server.URL+"/hang"))) // With another connection in use, a request joins a batch.
			getOK(t, p, server.URL)
			ctx, cancel := context.WithCancel(t.Context())
			req := Post(ctx, server.URL, "x")
			go cancel()
			_, _ = Text(p.RoundTrip(req))
		}
		// Now and then the scheduler lets the request go first.
		if sent := server.Requests() - 2*tries; sent > tries/2 {
			t.Errorf("%d of %d were sent", sent, tries)
		}
	}, Plain, TLS)
}

// echo reads a request, and returns a response with the same body.
func echo(c *Conn) (response string, ok bool) {
	req := c.Head()
	if req == nil {
		return "", false
	}
	body, err := io.ReadAll(req.Body)
	return OK(string(body)), err == nil
}

// postTogether wants each caller's own text back.
func postTogether(t *testing.T, p *pool.Transport, url string, callers int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	var running sync.WaitGroup
	for i := range callers {
		req := Post(ctx, url, strconv.Itoa(i))
		running.Go(func() {
			resp, err := p.RoundTrip(req)
			if text, err := Text(resp, err); err != nil || resp.StatusCode != http.StatusOK || text != strconv.Itoa(i) {
				t.Errorf("caller %d got %q and %v", i, text, err)
			}
		})
	}
	running.Wait()
}
