package pool_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestEveryKindOfBodyArrivesWhole(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			data, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%x", sha256.Sum256(data))
		}), newPool(t)
		for _, size := range []int{1, 24 << 10, 24<<10 + 1, 300_001} {
			text := strings.Repeat("0123456", size)[:size]
			path := filepath.Join(t.TempDir(), "body")
			WantIs(t, os.WriteFile(path, []byte("skip"+text), 0o600), nil)
			file, err := os.Open(path)
			WantIs(t, err, nil)
			_, _ = file.Seek(4, io.SeekStart)
			drained := bytes.NewBufferString(text)
			for i, body := range []io.Reader{
				strings.NewReader(text), bytes.NewReader([]byte(text)), drained, file,
				iotest.HalfReader(strings.NewReader(text)), iotest.DataErrReader(strings.NewReader(text)),
			} {
				req := NewRequest(t.Context(), "PUT", server.URL, body)
				if i < 5 {
					req.ContentLength = int64(size)
				}
				Want(t, 200, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))(p.RoundTrip(req))
			}
			Equal(t, "left in the buffer", drained.Len(), 0)
		}
		Equal(t, "accepted", server.Accepted(), 1)
	})
}

func TestAnEarly413IsReturned(t *testing.T) {
	for _, closes := range []bool{true, false} {
		Each(t, func(t *testing.T, proto Protocol) {
			done := make(chan struct{})
			defer close(done)
			server := Script(t, proto, func(c *Conn) {
				c.Head()
				c.Send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
				if !closes {
					<-done
				}
			})
			p, body := newPool(t), &Body{Reader: io.LimitReader(Endless('x'), 64<<20)}
			req := NewRequest(t.Context(), "PUT", server.URL, body)
			req.ContentLength = 64 << 20
			Want(t, 413, "no")(p.RoundTrip(req))
			Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
			Equal(t, "open", p.Stats().Open, 0)
		}, Plain, TLS)
	}
}

func TestExpectContinueAnswered401WithholdsTheBodyOnlyIfTheConnectionCloses(t *testing.T) {
	for header, want := range map[string]string{"Connection: close\r\n": "", "": "data"} {
		eachProtocol := func(t *testing.T, proto Protocol) {
			got := make(chan string, 1)
			server := Script(t, proto, func(c *Conn) {
				req := c.Head()
				c.Send("HTTP/1.1 401 No\r\n" + header + "Content-Length: 0\r\n\r\n")
				data, _ := io.ReadAll(req.Body)
				got <- string(data)
			})
			p := newPool(t)
			p.Base.ExpectContinueTimeout = time.Hour
			Want(t, 401, "")(p.RoundTrip(Post(t.Context(), server.URL, "data", "Expect", "100-continue")))
			Equal(t, "body", <-got, want)
		}
		Each(t, eachProtocol, Plain, TLS)
	}
}

func TestExpectContinueThatIsNeverAnsweredSendsTheBodyAfterTheWait(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Script(t, proto, func(c *Conn) {
			if proto == HTTP2 {
				c.HTTP2().Echo()
			} else {
				answerAll(c, OK("ok"))
			}
		})
		p := newPool(t)
		p.Base.ExpectContinueTimeout = 10 * time.Millisecond
		Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), server.URL, "ok", "Expect", "100-continue")))
	})
}

type panicky struct{}

func (panicky) Read([]byte) (int, error) { panic("oops") }

func TestABadBodyFailsTheRequestAndIsClosedOnce(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		for phrase, source := range map[string]io.Reader{
			"panic in request body: oops": panicky{},
			"disk on fire":                iotest.ErrReader(errors.New("disk on fire")),
			"ength":                       Endless('x'),
		} {
			body := &Body{Reader: source}
			req := NewRequest(t.Context(), "POST", server.URL, body)
			req.ContentLength = 5
			WantError(t, <-start(newPool(t), req), phrase)
			Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
		}
	})
}

func TestABodyOfAnotherLengthThanAnnouncedNeverLooksWhole(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) {
		if c.Request() != nil {
			t.Error("the server got a whole request")
		}
	})
	for _, text := range []string{"abc", "abcdefg"} {
		for _, body := range []io.Reader{strings.NewReader(text), &Body{Reader: strings.NewReader(text)}} {
			req := NewRequest(t.Context(), "POST", server.URL, body)
			req.ContentLength = 5
			WantError(t, <-start(newPool(t), req), fmt.Sprintf("ContentLength=5 with Body length %d", len(text)))
		}
	}
}

func TestResponseHeaderTimeoutStartsWhenTheUploadEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, InMemory(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}))
		p.Base.ResponseHeaderTimeout = time.Second
		body, w := io.Pipe()
		time.AfterFunc(time.Minute, func() { _ = w.Close() })
		began := time.Now()
		WantError(t, <-start(p, NewRequest(t.Context(), "POST", "http://a", body)), "timeout awaiting response headers")
		Equal(t, "time", time.Since(began), time.Minute+time.Second)
	})
}

func TestClosingTheResponseEndsABlockedUpload(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			Flush(w, "ok")
			_, _ = io.Copy(io.Discard, r.Body)
		}, oneStream)
		p := newPool(t)
		p.MaxConnections = 1
		for _, deaf := range []bool{false, true} {
			source, w := io.Pipe()
			defer w.Close()
			body := &Body{Reader: source}
			if deaf {
				body.Reader = struct{ io.Reader }{source} // Its Close does not wake its Read.
			}
			resp := Open(t)(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, body)))
			WantIs(t, resp.Body.Close(), nil)
			Eventually(t, "the body is closed", func() bool { return body.Closes.Load() == 1 })
			getOK(t, p, server.URL)
		}
	})
}

// shortWriter times out part-way through each write.
type shortWriter struct{ net.Conn }

func (c shortWriter) Write(p []byte) (int, error) {
	n, _ := c.Conn.Write(p[:len(p)-1])
	return n, os.ErrDeadlineExceeded
}

func TestAHalfWrittenRequestEndsItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := over(t, &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go func() {
				_, _ = server.Read(make([]byte, 1000))
				_, _ = io.WriteString(server, OK("ok"))
			}()
			return shortWriter{client}, nil
		}})
		Want(t, 200, "ok")(p.RoundTrip(Post(t.Context(), "http://a", "data")))
		Equal(t, "open", p.Stats().Open, 0)
	})
}
