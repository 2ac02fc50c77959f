package pool_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
)

const chunkedHead = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestFramingDecidesTheBodyAndWhetherTheConnectionIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		method, response, body string
		kept                   bool
	}{
		"length":                  {"GET", OK("hi"), "hi", true},
		"length and surplus":      {"GET", OK("hi") + "x", "hi", false},
		"chunks":                  {"GET", chunkedHead + "1;a=b\r\nh\r\n1\r\ni\r\n0\r\n\r\n", "hi", true},
		"chunks and surplus":      {"GET", chunkedHead + "2\r\nhi\r\n0\r\n\r\n\r\n\r\n", "hi", false},
		"chunks win over length":  {"GET", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", false},
		"HEAD with a length":      {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", "", true},
		"HEAD with bytes":         {"HEAD", OK("hi"), "", false},
		"204 with a length":       {"GET", "HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\n", "", true},
		"304 with bytes":          {"GET", "HTTP/1.1 304 Same\r\nContent-Length: 2\r\n\r\nhi", "", false},
		"close":                   {"GET", OK("hi", "connection: CLOSE"), "hi", false},
		"HTTP/1.0":                {"GET", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi", "hi", false},
		"HTTP/1.0 kept alive":     {"GET", "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi", "hi", true},
		"sloppy spelling":         {"GET", "HTTP/1.1 200\ncontent-length:\n\t2 \n\nhi", "hi", true},
		"two 103s in one write":   {"GET", "HTTP/1.1 103 Hint\r\nLink: a\r\n\r\nHTTP/1.1 103 Hint\r\n\r\n" + OK("hi"), "hi", true},
		"a head of a megabyte":    {"GET", OK("hi", "X: "+strings.Repeat("x", 1<<20)), "hi", true},
		"gzip in several members": {"GET", OK(gzipped("h")+gzipped("i"), "Content-Encoding: GZIP"), "hi", true},
	} {
		t.Run(name, func(t *testing.T) {
			eachSocket(t, func(t *testing.T, proto Protocol, p *pool.Transport) {
				server := Script(t, proto, func(conn *Conn) { answerAll(conn, c.response) })
				for range 2 {
					body, err := Text(p.RoundTrip(NewRequest(t.Context(), c.method, server.URL, nil)))
					WantIs(t, err, nil)
					Equal(t, "body", body, c.body)
				}
				Equal(t, "kept", server.Accepted() == 1, c.kept)
			})
		})
	}
}

func TestAMalformedResponseNamesTheCauseAndFreesItsSlot(t *testing.T) {
	for phrase, response := range map[string]string{
		"malformed HTTP response":        "SSH-2.0-OpenSSH\r\n",
		"malformed HTTP status code":     "GET /?secret HTTP/1.1\r\n\r\n",
		"malformed HTTP version":         "HTTP/one 200 OK\r\n\r\n",
		"malformed MIME header line":     "HTTP/1.1 200 OK\r\nSet-Cookie: secret\x00\r\n\r\n",
		"multiple Content-Length":        OK("hi", "Content-Length: 3"),
		"bad Content-Length":             "HTTP/1.1 200 OK\r\nContent-Length: +2\r\n\r\nhi",
		"unsupported transfer encoding":  OK("hi", "Transfer-Encoding: gzip"),
		"chunk length too large":         chunkedHead + "10000000000000002\r\nhi\r\n0\r\n\r\n",
		"invalid byte in chunk length":   chunkedHead + "zz\r\n",
		"gzip: invalid header":           chunkedHead[:len(chunkedHead)-2] + "Content-Encoding: gzip\r\n\r\nf\r\nthis is no gzip\r\n",
		"missing colon":                  "HTTP/1.1 200 OK\r\nBearer secret\r\n",
		"malformed MIME header line: \"": chunkedHead + "0\r\n@: b\r\n\r\n",
	} {
		server := Script(t, Plain, func(c *Conn) { answerAll(c, response) })
		p := newPool(t)
		resp, err := p.RoundTrip(Get(t.Context(), server.URL))
		if err == nil {
			_, err = io.ReadAll(resp.Body)
		}
		WantError(t, err, phrase)
		Equal(t, "the error shows a secret", strings.Contains(err.Error(), "secret"), false)
		Equal(t, "open", p.Stats().Open, 0)
	}
}

func TestChunksOverHTTP10AreNeverPassedOffAsContent(t *testing.T) {
	for _, fields := range []string{
		"Transfer-Encoding: chunked", "transfer-encoding:  CHUNKED", "Transfer-Encoding: gzip, chunked",
		"Connection: keep-alive\r\nTransfer-Encoding: chunked\r\nContent-Length: 2",
	} {
		server := Script(t, Plain, func(c *Conn) {
			c.Request()
			c.Send("HTTP/1.0 200 OK\r\n" + fields + "\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
		})
		p := newPool(t)
		WantError(t, <-start(p, Get(t.Context(), server.URL)), "HTTP/1.0")
		Equal(t, "open", p.Stats().Open, 0)
	}
}

func TestABodyWithMoreThanOneCodingIsLeftEncodedWithItsHeader(t *testing.T) {
	encoded := gzipped(gzipped("hi"))
	for _, lines := range [][]string{{"gzip", "gzip"}, {"gzip", "br"}, {"br", "gzip"}, {"gzip, gzip"}} {
		Each(t, func(t *testing.T, proto Protocol) {
			server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
				w.Header()["Content-Encoding"] = lines
				Say(encoded)(w, r)
			})
			resp := Want(t, 200, encoded)(newPool(t).RoundTrip(Get(t.Context(), server.URL)))
			Equal(t, "header", resp.Header["Content-Encoding"], lines)
			Equal(t, "uncompressed", resp.Uncompressed, false)
		})
	}
}

func TestABodyThatEndsEarlyIsAnError(t *testing.T) {
	for _, response := range []string{OK("hello")[:len(OK("hello"))-1], chunkedHead + "5\r\nhe", chunkedHead + "2\r\nhe\r\n", chunkedHead + "0\r\n"} {
		server := Script(t, Plain, func(c *Conn) {
			c.Request()
			c.Send(response)
		})
		WantIs(t, <-start(newPool(t), Get(t.Context(), server.URL)), io.ErrUnexpectedEOF)
	}
}

func TestEndlessInputGetsAQuickRefusal(t *testing.T) {
	for name, c := range map[string]struct{ first, repeated, phrase string }{
		"head":            {"HTTP/1.1 200 OK\r\n", "A: b\r\n", "headers exceeded 10485760 bytes"},
		"line":            {"HTTP/1.1 200 OK\r\nA: ", "b", "headers exceeded"},
		"folds":           {"HTTP/1.1 200 OK\r\nA: b\r\n", " c\r\n", "headers exceeded"},
		"1xx":             {"", "HTTP/1.1 103 Hint\r\nLink: " + strings.Repeat("x", 200) + "\r\n\r\n", "headers exceeded"},
		"trailer":         {chunkedHead + "0\r\n", "A: b\r\n", "suspiciously long trailer"},
		"chunk extension": {chunkedHead + "1;", "x", "line too long"},
		"chunk overhead":  {chunkedHead, "1;" + strings.Repeat("x", 1000) + "\r\na\r\n", "too much non-data"},
	} {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				server := Script(t, proto, func(conn *Conn) {
					conn.Request()
					conn.Send(c.first)
					block := strings.Repeat(c.repeated, 64<<10/len(c.repeated))
					for open := true; open; {
						open = conn.Send(block)
					}
				})
				WantError(t, <-start(newPool(t), Get(t.Context(), server.URL)), c.phrase)
			}, Plain, TLS)
		})
	}
}

func TestBodiesOfEverySizeAndFramingArriveWhole(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		content := func(size int) string { return strings.Repeat("abcdefghijk", size/11+1)[:size] }
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			var size int
			var how string
			_, _ = fmt.Sscanf(r.URL.Path, "/%d/%s", &size, &how)
			text := content(size)
			switch how {
			case "sized":
				w.Header().Set("Content-Length", fmt.Sprint(size))
			case "gzip":
				w.Header().Set("Content-Encoding", "gzip")
				text = gzipped(text)
			case "trailer":
				Flush(w, "")
				defer w.Header().Set(http.TrailerPrefix+"Sum", "1")
			}
			Say(text)(w, r)
		})
		p := newPool(t)
		for _, size := range []int{0, 1, 2048, 2049, 16 << 10, 64 << 10, 64<<10 + 1, 1 << 20} {
			for _, how := range []string{"sized", "chunked", "gzip", "trailer"} {
				resp := Open(t)(p.RoundTrip(Get(t.Context(), fmt.Sprintf("%s/%d/%s", server.URL, size, how))))
				Equal(t, "trailer before the end", len(resp.Trailer), 0)
				var got strings.Builder
				_, err := io.Copy(&got, resp.Body)
				WantIs(t, err, nil)
				Equal(t, fmt.Sprint(size, how), got.String() == content(size), true)
				Equal(t, "trailer", resp.Trailer.Get("Sum") == "1", how == "trailer")
			}
		}
		Equal(t, "accepted", server.Accepted(), 1)
	})
}

func TestABodyThatHasArrivedFreesItsConnectionAtOnceAndStaysReadable(t *testing.T) {
	for _, size := range []int{10, 10_000} {
		server := Script(t, Plain, func(c *Conn) {
			for req := c.Request(); req != nil; req = c.Request() {
				text := strings.Repeat(req.URL.RawQuery, size)
				if req.URL.RawQuery < "c" {
					c.Send(OK(text))
				} else {
					c.Send(fmt.Sprintf("%s%x\r\n%s\r\n0\r\nA: b\r\n\r\n", chunkedHead, size, text))
				}
			}
		})
		p, unread := newPool(t), map[string]*http.Response{}
		for _, id := range []string{"a", "b", "c", "d"} {
			unread[id] = Open(t)(p.RoundTrip(Get(t.Context(), server.URL+"?"+id)))
			Equal(t, "idle", p.Stats().Idle, 1)
		}
		for id, resp := range unread {
			Want(t, 200, strings.Repeat(id, size))(resp, nil)
		}
	}
}

func TestAnEarlyCloseKeepsTheConnectionOnlyIfTheRestHasArrived(t *testing.T) {
	for rest, want := range map[string]pool.Stats{
		"0\r\n\r\n": {Open: 1, Idle: 1, Dials: 1},
		"1\r\nx":    {Dials: 1, Closed: pool.Closed{Abandoned: 1}},
	} {
		headRead := make(chan struct{})
		server := Script(t, Plain, func(c *Conn) {
			c.Request()
			c.Send(chunkedHead + "2\r\n{}\r\n")
			<-headRead
			c.Send(rest)
			c.AwaitClose()
		})
		p, dialer := newPool(t), new(Dialer)
		arrived := watchArrivals(t, dialer)
		p.Base.DialContext = dialer.DialContext
		resp := Open(t)(p.RoundTrip(Get(t.Context(), server.URL)))
		close(headRead)
		arrived(1)
		WantIs(t, resp.Body.Close(), nil)
		Equal(t, "stats", p.Stats(), want)
	}
}

func TestAReadDoesNotWaitToFillItsBufferFromALargeChunk(t *testing.T) {
	begun := make(chan struct{})
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		c.Send(chunkedHead + "fffff\r\n.")
		Await(t, begun)
		c.Send("drip")
		c.AwaitClose()
	})
	resp := Open(t)(newPool(t).RoundTrip(Get(patiently(t), server.URL)))
	got := make([]byte, 8<<10)
	_, err := resp.Body.Read(got[:1])
	WantIs(t, err, nil)
	close(begun)
	n, err := resp.Body.Read(got)
	WantIs(t, err, nil)
	Equal(t, "read", string(got[:n]), "drip")
}

func TestABlockedReadIsNotALeak(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		collected := make(chan struct{})
		server := Start(t, proto, func(w http.ResponseWriter, _ *http.Request) {
			Flush(w, "")
			Await(t, collected)
			Flush(w, "ok")
		})
		resp, err := newPool(t).RoundTrip(Get(t.Context(), server.URL))
		WantIs(t, err, nil)
		go func() {
			defer close(collected)
			awaitCleanups()
		}()
		n, err := resp.Body.Read(make([]byte, 1)) // The body's last use, so only the Read keeps it alive.
		WantIs(t, err, nil)
		Equal(t, "bytes", n, 1)
	})
}

func TestAnUpgradedConnectionLeavesThePoolAndNeverStartsOnHTTP2(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Upgrade") == "" {
				Say("ok")(w, r)
				return
			}
			conn, rw, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\nearly ")
			_, _ = io.CopyN(conn, rw, 4)
		})
		p := newPool(t)
		p.MaxConnections = 1
		getOK(t, p, server.URL)
		resp := Open(t)(p.RoundTrip(Get(t.Context(), server.URL, "Connection", "Upgrade", "Upgrade", "echo")))
		Equal(t, "open, upgraded", []int64{int64(p.Stats().Open), p.Stats().Closed.Upgraded}, []int64{0, 1})
		getOK(t, p, server.URL)
		p.CloseIdleConnections()
		conn, _ := resp.Body.(io.Writer)
		_, _ = io.WriteString(conn, "ping")
		Want(t, 101, "early ping")(resp, nil)
	})
}

func TestSurplusBehindAResponseThatFillsABufferIsFound(t *testing.T) {
	for _, dialer := range []*Dialer{{}, {HideDescriptor: true}} {
		p := newPool(t)
		p.Base.DialContext = dialer.DialContext
		for size := 1 << 10; size <= 16<<10; size *= 2 {
			text := strings.Repeat("a", size-len(OK(""))-len(fmt.Sprint(size))+1)
			server := Script(t, Plain, func(c *Conn) { answerAll(c, OK(text)+OK("surplus")) })
			for range 40 {
				Want(t, 200, text)(p.RoundTrip(Get(t.Context(), server.URL)))
			}
		}
	}
}

func TestAPanicInAHookFreesTheSlot(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, Say("ok"), oneStream), newPool(t)
		p.MaxConnections = 1
		func() {
			defer func() { Equal(t, "panic", fmt.Sprint(recover()), "bug") }()
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { panic("bug") }})
			_, _ = p.RoundTrip(Get(ctx, server.URL))
		}()
		getOK(t, p, server.URL)
	})
}

func TestALargeBodyDoesNotDelayTheNextRequestOnAParkedReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := strings.Repeat("x", 200<<10)
		p, began := over(t, InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(text)))
			Say(text)(w, r)
		})), time.Now()
		for range 3 {
			_, err := io.ReadFull(Open(t)(p.RoundTrip(Get(t.Context(), "http://a"))).Body, make([]byte, len(text)))
			WantIs(t, err, nil)
		}
		Equal(t, "time on the bubble's clock", time.Since(began), 0)
	})
}
