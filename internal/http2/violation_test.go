package http2_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func rawFrame(kind http2.FrameType, flags http2.Flags, id uint32, payload string) func(*http2.Framer) error {
	return func(f *http2.Framer) error { return f.WriteRawFrame(kind, flags, id, []byte(payload)) }
}

func TestAServersViolationEndsTheConnectionWithItsCode(t *testing.T) {
	settings := func(s http2.Setting) func(*http2.Framer) error {
		return func(f *http2.Framer) error { return f.WriteSettings(s) }
	}
	const endHeaders, protocol, flow = http2.FlagHeadersEndHeaders, http2.ErrCodeProtocol, http2.ErrCodeFlowControl
	for name, test := range map[string]struct {
		send func(*http2.Framer) error
		code http2.ErrCode
	}{
		"PUSH_PROMISE":              {rawFrame(http2.FramePushPromise, endHeaders, 1, "\x00\x00\x00\x02"), protocol},
		"DATA on an idle stream":    {rawFrame(http2.FrameData, 0, 3, "x"), protocol},
		"HEADERS on an even stream": {rawFrame(http2.FrameHeaders, endHeaders, 2, "\x88"), protocol},
		"a stray CONTINUATION":      {rawFrame(http2.FrameContinuation, endHeaders, 1, "\x88"), protocol},
		"too much padding":          {rawFrame(http2.FrameHeaders, endHeaders|http2.FlagHeadersPadded, 1, "\x09\x88"), protocol},
		"an index beyond the table": {rawFrame(http2.FrameHeaders, endHeaders, 1, "\xfe"), http2.ErrCodeCompression},
		"a block that is cut short": {rawFrame(http2.FrameHeaders, endHeaders, 1, "\x88\x00\x05a"), http2.ErrCodeCompression},
		"an oversized frame":        {rawFrame(http2.FrameData, 0, 1, strings.Repeat("x", mib)), http2.ErrCodeFrameSize},
		"push enabled":              {settings(http2.Setting{ID: http2.SettingEnablePush, Val: 1}), protocol},
		"a frame size of 0":         {settings(http2.Setting{ID: http2.SettingMaxFrameSize}), protocol},
		"overflow by WINDOW_UPDATE": {func(f *http2.Framer) error { return f.WriteWindowUpdate(0, 1<<31-1) }, flow},
		"overflow by SETTINGS": {func(f *http2.Framer) error {
			_ = f.WriteWindowUpdate(1, 1)
			return f.WriteSettings(streamWindow(1<<31 - 1))
		}, flow},
		"beyond the connection's window": {rawFrame(http2.FrameData, 0, 1, strings.Repeat("x", 65536)), flow},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, windows(65535, 0), func(t *testing.T, c *client, s *server) {
				done, _ := s.exchange(c, get(t))
				s.write(test.send)
				got := <-done
				WantIs(t, got.Err, http2.ConnectionError(test.code))
				Equal(t, "stage", got.Stage, conn.Final)
				Equal(t, "GOAWAY", s.seen().goAwayCode, test.code.String())
				Equal(t, "closed", c.Status().Closed, true)
			})
		})
	}
}

func TestFramesAfterTheResponsesEndChangeNothingInIt(t *testing.T) {
	for _, late := range []func(call){
		func(c call) { c.frame(more, "surplus", nil) },
		func(c call) { c.headers(end, "late", "trailer") },
	} {
		bubble(t, nil, func(t *testing.T, c *client, s *server) {
			body, _ := piped(t)
			got, call := s.openBody(c, request(t.Context(), "PUT", body))
			call.data(end, "all")
			late(call)
			Equal(t, "reset", call.seen().reset, "STREAM_CLOSED")
			Equal(t, "trailer", got.want(t, 200, "all").Trailer, nil)
			s.stillServes(c)
		})
	}
}

func TestAPeerThatDoesNotBeginWithSettings(t *testing.T) {
	for phrase, greeting := range map[string]string{
		"looked like an HTTP/1.1 header": "HTTP/1.1 400 Bad Request\r\n\r\n",
		"first frame is not SETTINGS":    "\x00\x00\x01\x01\x05\x00\x00\x00\x01\x88",
	} {
		synctest.Test(t, func(t *testing.T) {
			c, s := connect(t, nil)
			done, _ := s.exchange(c, get(t))
			_, _ = io.WriteString(s.socket, greeting)
			(<-done).wantFailure(t, conn.Final, phrase)
		})
	}
}

func TestAFloodGetsAQuickClearError(t *testing.T) {
	openBlock := rawFrame(http2.FrameHeaders, 0, 1, "\x88")
	for name, test := range map[string]struct {
		first, again func(*http2.Framer) error
		phrase       string
	}{
		"PING":               {nil, rawFrame(http2.FramePing, 0, 0, "12345678"), "floods"},
		"PING answers":       {nil, rawFrame(http2.FramePing, http2.FlagPingAck, 0, "12345678"), "floods"},
		"SETTINGS":           {nil, rawFrame(http2.FrameSettings, 0, 0, ""), "floods"},
		"unknown frames":     {nil, rawFrame(0x42, 0, 0, ""), "floods"},
		"empty DATA":         {rawFrame(http2.FrameHeaders, http2.FlagHeadersEndHeaders, 1, "\x88"), rawFrame(http2.FrameData, 0, 1, ""), "floods"},
		"empty CONTINUATION": {openBlock, rawFrame(http2.FrameContinuation, 0, 1, ""), "floods"},
		"an endless block":   {openBlock, rawFrame(http2.FrameContinuation, 0, 1, strings.Repeat("\x90", 16<<10)), "larger than advertised limit"},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, nil, func(t *testing.T, c *client, s *server) {
				done, _ := s.exchange(c, get(t))
				s.clog()
				if test.first != nil {
					s.write(test.first)
				}
				for sent := 0; s.write(test.again); sent++ {
					if sent > 100_000 {
						t.Fatal("the client puts up with it")
					}
				}
				_, err := (<-done).read()
				WantError(t, err, test.phrase)
				WantIs(t, err, http2.ConnectionError(http2.ErrCodeEnhanceYourCalm))
			})
		})
	}
}

func TestManyPingsAndKeepAlivesAreNoFlood(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		const many = 12_000
		got, call := s.openBody(c, get(t))
		for range many {
			s.write(rawFrame(http2.FramePing, 0, 0, "12345678"))
			call.frame(more, "", nil)
			time.Sleep(time.Second)
		}
		Equal(t, "answers", s.seen().pingAcks, many)
		call.data(end, "done")
		got.want(t, 200, "done")
	})
}

func TestLateAnswersToCanceledRequestsAreNoFlood(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		for range 4000 {
			ctx, cancel := context.WithCancel(t.Context())
			done, call := s.exchange(c, request(ctx, "GET", nil))
			cancel()
			<-done
			call.headers(more, ":status", "200")
			call.frame(end, "", nil)
			if !s.write(rawFrame(http2.FrameRSTStream, 0, call.id, "\x00\x00\x00\x00")) || c.Status().Draining {
				t.Fatal("the client has hung up")
			}
		}
		s.stillServes(c)
	})
}
