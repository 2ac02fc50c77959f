package http2_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/conn"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// bothTimings runs test with the response in one piece, and with a pause after its head.
func bothTimings(t *testing.T, test func(t *testing.T, answer func(req *http.Request, head []string, rest func(call)) result)) {
	for name, paused := range map[string]bool{"arrived": false, "streamed": true} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				test(t, func(req *http.Request, head []string, rest func(call)) result {
					done, call := s.exchange(c, req)
					var held bytes.Buffer
					if !paused {
						s.framer = http2.NewFramer(&held, nil)
					}
					call.headers(more, head...)
					synctest.Wait()
					rest(call)
					s.framer = http2.NewFramer(s.socket, nil)
					_, _ = held.WriteTo(s.socket)
					return <-done
				})
				s.stillServes(c)
			})
		})
	}
}

func TestAResponseAsTheCallerSeesIt(t *testing.T) {
	bothTimings(t, func(t *testing.T, answer func(*http.Request, []string, func(call)) result) {
		req := get(t)
		got := answer(req, []string{
			":status", "404", "a", "1", "b", " 2 ", "a", "3", "content-length", "2", "content-length", "2", "trailer", "sum",
			"connection", "close", "keep-alive", "5", "transfer-encoding", "chunked",
		}, func(c call) {
			c.frame(more, "n", make([]byte, 200))
			c.frame(more, "o", nil)
			c.headers(end, "sum", "7", "extra", "8")
		})
		Equal(t, "trailer before the end", got.Trailer, http.Header{"Sum": nil})
		resp := got.want(t, 404, "no")
		Equal(t, "line", fmt.Sprint(resp.Proto, " ", resp.Status, " ", resp.ProtoMajor, resp.ContentLength), "HTTP/2.0 404 Not Found 2 2")
		Equal(t, "header", resp.Header, http.Header{"A": {"1", "3"}, "B": {"2"}, "Content-Length": {"2"}})
		Equal(t, "trailer", resp.Trailer, http.Header{"Sum": {"7"}, "Extra": {"8"}})
		Equal(t, "its request", resp.Request == req, true)
		_, err := resp.Body.Read(make([]byte, 1))
		WantIs(t, err, body.ErrClosed)
	})
}

func TestAddingToOneFieldLeavesTheNextAlone(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		got, _ := s.openBody(c, get(t), "a", "1", "b", "2")
		got.Header.Add("A", "3")
		Equal(t, "header", got.Header, http.Header{"A": {"1", "3"}, "B": {"2"}})
	})
}

func TestResponsesWithoutABodyMayStateALength(t *testing.T) {
	bothTimings(t, func(t *testing.T, answer func(*http.Request, []string, func(call)) result) {
		for _, test := range []struct {
			method string
			status int
			length int64
		}{{"HEAD", 200, 5}, {"GET", 204, 0}, {"GET", 304, 0}} {
			for _, surplus := range []string{"", "12345"} {
				head := []string{":status", fmt.Sprint(test.status), "content-length", "5", "content-encoding", "gzip"}
				got := answer(request(t.Context(), test.method, nil), head, func(c call) { c.data(end, surplus) })
				Equal(t, "length", got.want(t, test.status, "").ContentLength, test.length)
			}
		}
	})
}

func TestABodyIsHeldToItsLength(t *testing.T) {
	bothTimings(t, func(t *testing.T, answer func(*http.Request, []string, func(call)) result) {
		for sent, phrase := range map[string]string{"": "unexpected EOF", "1234": "unexpected EOF", "123456": "more than declared Content-Length"} {
			text, err := answer(get(t), []string{":status", "200", "content-length", "5"}, func(c call) { c.data(end, sent) }).read()
			Equal(t, "bytes before the error", text, sent[:min(len(sent), 5)])
			WantError(t, err, phrase)
		}
	})
}

func TestGzipIsDecodedOnlyIfWeAskedForIt(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, "plain")
	_ = w.Close()
	bothTimings(t, func(t *testing.T, answer func(*http.Request, []string, func(call)) result) {
		head, rest := []string{":status", "200", "content-encoding", "gzip"}, func(c call) { c.data(end, packed.String()) }
		Equal(t, "uncompressed", answer(get(t), head, rest).want(t, 200, "plain").Uncompressed, true)
		answer(request(t.Context(), "GET", nil, "Accept-Encoding", "gzip"), head, rest).want(t, 200, packed.String())
	})
}

func TestAMalformedResponseFailsOnlyItsOwnStream(t *testing.T) {
	head := func(fields ...string) func(call) { return func(c call) { c.headers(more, fields...) } }
	trailer := func(end bool, fields ...string) func(call) {
		return func(c call) {
			c.headers(more, ":status", "200")
			c.headers(end, fields...)
		}
	}
	large := strings.Repeat("x", 40<<10)
	for name, test := range map[string]struct {
		send   func(call)
		phrase string
	}{
		"no status":             {head("a", "1"), "missing status"},
		"a status of letters":   {head(":status", "abc"), "non-numeric status"},
		"a short status":        {head(":status", "20"), "non-numeric status"},
		"a signed status":       {head(":status", "+99"), "non-numeric status"},
		"two statuses":          {head(":status", "200", ":status", "200"), "pseudo-header"},
		"a late status":         {head("a", "1", ":status", "200"), "pseudo-header"},
		"a request's field":     {head(":status", "200", ":path", "/"), "pseudo-header"},
		"101":                   {head(":status", "101"), "no status 101"},
		"an upper-case name":    {head(":status", "200", "Big", "1"), "field name"},
		"an empty name":         {head(":status", "200", "", "1"), "field name"},
		"a newline in a value":  {head(":status", "200", "a", "1\r\nb: 2"), "field value"},
		"a bad length":          {head(":status", "200", "content-length", "-1"), "bad Content-Length"},
		"two lengths":           {head(":status", "200", "content-length", "1", "content-length", "2"), "multiple Content-Length"},
		"an oversized head":     {head(":status", "200", "a", large, "indexed", "later"), "larger than advertised limit"},
		"an oversized trailer":  {trailer(end, "a", large), "larger than advertised limit"},
		"a status in a trailer": {trailer(end, ":status", "200"), "pseudo-header in the trailer"},
		"an open trailer":       {trailer(more, "a", "1"), "trailer without END_STREAM"},
		"DATA first":            {func(c call) { c.frame(more, "x", nil) }, "DATA before"},
		"a 1xx that ends":       {func(c call) { c.headers(end, ":status", "103") }, "1xx informational response with END_STREAM"},
		"an increment of 0":     {func(c call) { c.grant(0) }, "increment of 0"},
		"an overflowing window": {func(c call) { c.grant(1<<31 - 1) }, "FLOW_CONTROL_ERROR"},
		"endless 1xx": {func(c call) {
			for c.seen().reset == "" {
				c.headers(more, ":status", "103")
			}
		}, "header list too large"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, &http.Transport{MaxResponseHeaderBytes: 4096}, func(t *testing.T, c *client, s *server) {
				otherDone, other := s.exchange(c, get(t))
				done, call := s.exchange(c, get(t))
				test.send(call)
				got := <-done
				_, err := got.read()
				WantError(t, err, test.phrase)
				_, typed := errors.AsType[http2.StreamError](err)
				Equal(t, "a StreamError, and final", typed && got.Stage == conn.Final, true)
				seen := call.seen()
				Equal(t, "reset unless closed", seen.reset != "", !seen.answered)
				c.wantReasons(conn.Failed)

				other.headers(end, ":status", "200", "indexed", "later")
				Equal(t, "the other's header", (<-otherDone).want(t, 200, "").Header, http.Header{"Indexed": {"later"}})
			})
		})
	}
}

func TestABlockForAStreamThatIsGoneStillFillsTheTable(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		got, gone := s.openBody(c, get(t))
		_ = got.Body.Close()
		gone.headers(end, "indexed", "value")
		got, _ = s.openBody(c, get(t), "indexed", "value")
		Equal(t, "header", got.Header, http.Header{"Indexed": {"value"}})
	})
}

func TestABlockMayBeginWithTwoTableSizes(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.openBody(c, get(t), "indexed", "value")
		s.encoder.SetMaxDynamicTableSize(200)
		s.encoder.SetMaxDynamicTableSize(4096)
		got, _ := s.openBody(c, get(t), "indexed", "value")
		Equal(t, "header", got.Header, http.Header{"Indexed": {"value"}})
	})
}

func TestMoreNamesThanAConnectionRemembers(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		var fields []string
		want := http.Header{}
		for i := range 1000 {
			fields = append(fields, fmt.Sprint("x-", i), "v")
			want.Set(fmt.Sprint("x-", i), "v")
		}
		got, call := s.openBody(c, request(t.Context(), "GET", nil, fields...), fields...)
		Equal(t, "header", got.Header, want)
		Equal(t, "a field of the request", call.field("x-999"), "v")
	})
}

func TestABodyThatHasArrivedHoldsNoRoomAndOutlivesTheConnection(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		text := strings.Repeat("x", 1<<20)
		got, call := s.openBody(c, get(t))
		Equal(t, "open bodies", c.Status().OpenBodies, 1)
		call.data(end, text)
		synctest.Wait()
		c.wantReasons(conn.Finished)
		Equal(t, "open bodies at its end", c.Status().OpenBodies, 0)
		c.Close()
		got.want(t, 200, text)
	})
}

func TestCloseWakesEveryRead(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		got, call := s.openBody(c, get(t))
		for range 2 {
			go func() {
				_, err := got.Body.Read(make([]byte, 1))
				WantIs(t, err, body.ErrClosed)
			}()
		}
		synctest.Wait()
		_ = got.Body.Close()
		_ = got.Body.Close()
		c.wantReasons(conn.Abandoned)
		Equal(t, "reset", call.seen().reset, "CANCEL")
	})
}

func TestADroppedBodyGivesItsRoomBack(t *testing.T) {
	near, far := net.Pipe()
	s, base := serve(t, far), new(http.Transport)
	c := open(t, engine.NewEngine(base), base, near)
	s.settings()
	func() { s.openBody(c, get(t)) }()
	Eventually(t, "the room is back", func() bool {
		runtime.GC()
		return len(c.ended()) > 0
	})
	c.wantReasons(conn.Leaked)
}
