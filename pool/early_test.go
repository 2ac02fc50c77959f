package pool_test

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

// upload is what a server got of a request's body.
type upload struct {
	Size     int64
	Complete bool
}

// answerEarly returns a script that responds to each request before it reads the body.
func answerEarly(proto Protocol, answer func(*Responder)) (func(*Conn), <-chan upload) {
	got := make(chan upload, 10)
	return func(c *Conn) {
		for r := c.Responder(proto); r.Next(); {
			answer(r)
			size, complete := r.Upload(io.Discard)
			got <- upload{size, complete}
		}
	}, got
}

func accept(r *Responder) { r.Answer(202, "accepted") }

func allLayers(p *pool.Transport, timeout time.Duration) *steady.Transport {
	layers := steady.Wrap(p)
	layers.Timeout = timeout
	return layers
}

var clients = map[string]func(*pool.Transport) *http.Client{
	"the pool":         func(p *pool.Transport) *http.Client { return &http.Client{Transport: p} },
	"Client.Timeout":   func(p *pool.Transport) *http.Client { return &http.Client{Transport: p, Timeout: time.Minute} },
	"all layers":       func(p *pool.Transport) *http.Client { return allLayers(p, 0).Client() },
	"steady's Timeout": func(p *pool.Transport) *http.Client { return allLayers(p, time.Minute).Client() },
	"both kinds of limit": func(p *pool.Transport) *http.Client {
		return &http.Client{Transport: allLayers(p, time.Minute), Timeout: time.Minute}
	},
}

func TestAnUploadGoesOnAfterAnEarlySuccessWasReadAndClosed(t *testing.T) {
	const size = 1 << 20
	for name, client := range clients {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				for _, answer := range []string{"", "accepted"} {
					serve, got := answerEarly(proto, func(r *Responder) { r.Answer(202, answer) })
					source, w := io.Pipe()
					body := &Body{Reader: source}
					Want(t, 202, answer)(client(newPool(t)).Do(NewRequest(t.Context(), "PUT", Script(t, proto, serve).URL, body)))
					_, err := io.CopyN(w, Endless('x'), size)
					WantIs(t, err, nil)
					_ = w.Close()
					Equal(t, "upload", Receive(t, "the upload ends", got), upload{size, true})
					Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
				}
			})
		})
	}
}

func TestEveryKindOfLargeBodyArrivesAfterAnEarlySuccess(t *testing.T) {
	const size = 32 << 20
	data, path := make([]byte, size), filepath.Join(t.TempDir(), "body")
	WantIs(t, os.WriteFile(path, data, 0o600), nil)
	Each(t, func(t *testing.T, proto Protocol) {
		serve, got := answerEarly(proto, accept)
		server, p := Script(t, proto, serve), newPool(t)
		p.MaxConnections = 1
		file, err := os.Open(path)
		WantIs(t, err, nil)
		for _, body := range []io.Reader{bytes.NewReader(data), file} {
			req := NewRequest(t.Context(), "PUT", server.URL, body)
			req.ContentLength = size
			resp := Open(t)(clients["both kinds of limit"](p).Do(req))
			Want(t, 202, "accepted")(resp, nil)
			Equal(t, "upload", Receive(t, "the upload ends", got), upload{size, true})
		}
		Equal(t, "accepted", server.Accepted(), 1)
	})
}

func TestAnEarlySuccessThatAnnouncesCloseStillGetsTheUpload(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		got := make(chan string, 1)
		server := Script(t, proto, func(c *Conn) {
			req := c.Head()
			c.Send(OK("accepted", "Connection: close"))
			data, _ := io.ReadAll(req.Body)
			got <- string(data)
		})
		body, w := io.Pipe()
		p := newPool(t)
		Want(t, 200, "accepted")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, body)))
		p.CloseIdleConnections()
		_, _ = io.WriteString(w, "hello")
		_ = w.Close()
		Equal(t, "upload", Receive(t, "the upload ends", got), "hello")
	}, Plain, TLS)
}

// trickle yields a byte after each pause, and fails once it is closed.
func trickle(pauses ...time.Duration) io.Reader {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		for _, pause := range pauses {
			time.Sleep(pause)
			if _, err := w.Write([]byte("x")); err != nil {
				return
			}
		}
	}()
	return r
}

func TestWhatEndsAnUploadAfterAnEarlyAnswer(t *testing.T) {
	const s = time.Second
	steadily := []time.Duration{2 * s, 2 * s, 2 * s, 2 * s}
	bare, leaveOpen := clients["the pool"], func(r *Responder) { r.Begin(200) }
	read := func(resp *http.Response) { _, _ = Text(resp, nil) }
	for name, c := range map[string]struct {
		answer func(*Responder)
		client func(*pool.Transport) *http.Client
		then   func(*http.Response)
		pauses []time.Duration
		want   upload
		after  time.Duration
	}{
		"its own end":             {accept, bare, read, steadily, upload{4, true}, 8 * s},
		"three seconds of no use": {accept, bare, read, []time.Duration{2 * s, 4 * s}, upload{1, false}, 5 * s},
		"an error status":         {func(r *Responder) { r.Answer(413, "no") }, bare, read, steadily, upload{}, 0},
		"closing an open body":    {leaveOpen, bare, func(resp *http.Response) { _ = resp.Body.Close() }, steadily, upload{}, 0},
		"no pause in a dialogue":  {leaveOpen, bare, func(*http.Response) {}, []time.Duration{20 * s}, upload{1, true}, 20 * s},
		"not an unread, complete body that is closed": {
			accept, bare, func(resp *http.Response) { time.Sleep(s); _ = resp.Body.Close() }, steadily, upload{4, true}, 8 * s,
		},
		"Client.Timeout": {
			accept, func(p *pool.Transport) *http.Client { return &http.Client{Transport: p, Timeout: 5 * s} }, read, steadily, upload{2, false}, 5 * s,
		},
		"not steady's Timeout, which is for the head": {
			accept, func(p *pool.Transport) *http.Client { return allLayers(p, 5*s).Client() }, read, steadily, upload{4, true}, 8 * s,
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, func(t *testing.T, proto Protocol) {
				serve, got := answerEarly(proto, c.answer)
				server, base := ScriptInMemory(t, proto, serve)
				began := time.Now()
				c.then(Open(t)(c.client(over(t, base)).Do(NewRequest(t.Context(), "PUT", server.URL, trickle(c.pauses...)))))
				Equal(t, "upload", <-got, c.want)
				Equal(t, "time", time.Since(began).Truncate(time.Second), c.after)
				time.Sleep(time.Minute) // The bubble must outlast the body's pauses.
			})
		})
	}
}

// slowLink takes 100 KiB a second.
type slowLink struct{}

func (slowLink) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / (100 << 10))
	return len(p), nil
}

func TestAnUploadOverASlowLinkIsNotTakenForStalled(t *testing.T) {
	const size = 3 << 20
	eachBubble(t, func(t *testing.T, proto Protocol) {
		got := make(chan upload, 1)
		server, base := ScriptInMemory(t, proto, func(c *Conn) {
			r := c.Responder(proto)
			r.Next()
			accept(r)
			size, complete := r.Upload(slowLink{})
			got <- upload{size, complete}
		})
		Want(t, 202, "accepted")(over(t, base).RoundTrip(NewRequest(t.Context(), "PUT", server.URL, bytes.NewReader(make([]byte, size)))))
		Equal(t, "upload", <-got, upload{size, true})
	})
}

// slowStart is a slowLink until a given time, and then takes all there is.
type slowStart struct{ until time.Time }

func (s slowStart) Write(p []byte) (int, error) {
	if time.Now().Before(s.until) {
		return slowLink{}.Write(p)
	}
	return len(p), nil
}

// The kernel lets a writer go on only once much of its buffer is free, which on this link takes longer than a stall.
func TestAnUploadThatASlowServerIsStillReadingFromTheSocketsBufferIsNotTakenForStalled(t *testing.T) {
	const size = 32 << 20
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells how much a socket has yet to send")
	}
	data := make([]byte, size)
	Each(t, func(t *testing.T, proto Protocol) {
		t.Parallel()
		got := make(chan upload, 1)
		server := Script(t, proto, func(c *Conn) {
			r := c.Responder(proto)
			r.Next()
			accept(r)
			size, complete := r.Upload(slowStart{time.Now().Add(7 * time.Second)})
			got <- upload{size, complete}
		})
		Want(t, 202, "accepted")(newPool(t).RoundTrip(NewRequest(t.Context(), "PUT", server.URL, bytes.NewReader(data))))
		Equal(t, "upload", Receive(t, "the upload ends", got), upload{size, true})
	})
}
