package http2_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/conn"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// storm is one connection under a random mix of cancels, resets, settings and GOAWAYs.
type storm struct {
	t    *testing.T
	c    *client
	s    *server
	seed uint64

	// Under s.mu.
	processed map[int]bool
	highest   uint32 // of the streams that the server has taken on
	leaving   bool
}

// textOf is the body of the request with this id, and of its response.
func textOf(id int) string {
	size := []int{0, 1, 700, 20_000, 150_000}[id%5]
	return strings.Repeat(fmt.Sprintf("%07d,", id), size/8+1)[:size]
}

func pause(random *rand.Rand, most int) {
	time.Sleep(time.Duration(random.IntN(most)) * time.Millisecond)
}

func TestNoMixOfFaultsCrossesLosesOrLeaksARequest(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			bubble(t, windows(200_000, 30_000), func(t *testing.T, c *client, s *server) {
				x := &storm{t: t, c: c, s: s, seed: seed, processed: make(map[int]bool)}
				var server, callers sync.WaitGroup
				server.Go(func() {
					for call := s.accept(); call.record != nil; call = s.accept() {
						server.Go(func() { x.answer(call) })
					}
				})
				s.grant(1 << 30)
				callers.Go(x.disturb)
				for caller := range 8 {
					callers.Go(func() {
						for i := range 12 {
							x.call(caller*12 + i)
						}
					})
				}
				callers.Wait()
				time.Sleep(10 * time.Second)
				Equal(t, "rooms given back", len(c.ended()), 96)
				if seen := s.seen(); !c.Status().Closed {
					Equal(t, "streams that the server takes for open", seen.openStreams(), 0)
					Equal(t, "the window is back", seen.credit > 150_000, true)
				}
				c.Close()
				server.Wait()
			})
		})
	}
}

func (x *storm) disturb() {
	random := rand.New(rand.NewPCG(x.seed, 1<<32))
	for range 30 {
		pause(random, 5)
		x.s.settings([]http2.Setting{
			streamLimit(uint32(random.IntN(10))),
			streamWindow(uint32(random.IntN(100_000))),
			{ID: http2.SettingMaxFrameSize, Val: uint32(16384 + random.IntN(50_000))},
			{ID: http2.SettingHeaderTableSize, Val: uint32(4096 * random.IntN(2))},
		}[random.IntN(4)])
		x.s.stall(true)
		pause(random, 2)
		x.s.stall(false)
	}
	x.s.settings(streamLimit(100))
	if x.seed%2 == 1 {
		var last uint32
		x.s.update(func() { x.leaving, last = true, x.highest })
		x.s.goAway(last, http2.ErrCodeNo)
	}
	if x.seed%4 >= 2 {
		pause(random, 5)
		_ = x.s.socket.Close()
	}
}

func (x *storm) answer(c call) {
	id, _ := strconv.Atoi(c.field("id"))
	random := rand.New(rand.NewPCG(x.seed, uint64(id)+1<<16))
	fate, ignored := random.IntN(10), false
	x.s.update(func() {
		ignored = x.leaving && c.id > x.highest
		c.dropped = ignored
		if !ignored {
			x.highest, x.processed[id] = max(x.highest, c.id), fate != 0
		}
	})
	pause(random, 3)
	switch {
	case ignored:
		return
	case fate == 0:
		c.rst(http2.ErrCodeRefusedStream)
		return
	case fate == 1:
		c.headers(more, ":status", "413", "id", c.field("id"))
		c.data(end, textOf(id))
		return
	}
	readUpload := func() {
		c.grant(mib)
		x.s.await(func() bool { return c.ended || c.reset != "" })
		x.s.update(func() {
			if want := textOf(id); !strings.HasPrefix(want, string(c.body)) || c.ended && len(c.body) < len(want) {
				x.t.Errorf("request %d arrived with another body", id)
			}
		})
	}
	if fate < 5 {
		defer readUpload()
	} else {
		readUpload()
	}
	c.headers(more, ":status", "200", "id", c.field("id"))
	pause(random, 3)
	if fate == 9 {
		c.data(more, textOf(id)[:len(textOf(id))/2])
		c.rst(http2.ErrCodeInternal)
	} else {
		c.data(end, textOf(id))
	}
}

func (x *storm) call(id int) {
	t, random := x.t, rand.New(rand.NewPCG(x.seed, uint64(id)))
	pause(random, 10)
	ctx := t.Context()
	if random.IntN(4) == 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Duration(random.IntN(5))*time.Millisecond)
		defer cancel()
	}
	var body io.Reader = strings.NewReader(textOf(id))
	if random.IntN(2) == 0 {
		body = streamed(t, body)
	}
	got := x.c.do(request(ctx, "POST", body, "Id", fmt.Sprint(id)))
	if got.Err != nil {
		x.checkFailure(id, got)
		return
	}
	if other := got.Header.Get("Id"); other != fmt.Sprint(id) {
		t.Errorf("request %d got the head for %s", id, other)
	}
	if random.IntN(4) == 0 {
		defer time.AfterFunc(time.Duration(random.IntN(3))*time.Millisecond, func() { _ = got.Body.Close() }).Stop()
	}
	pause(random, 3)
	text, err := got.read()
	if want := textOf(id); !strings.HasPrefix(want, text) || err == nil && text != want {
		t.Errorf("request %d got another body, of %d bytes, and %v", id, len(text), err)
	}
}

func (x *storm) checkFailure(id int, got result) {
	reset, _ := errors.AsType[http2.StreamError](got.Err)
	_, violated := errors.AsType[http2.ConnectionError](got.Err)
	if violated || reset.Code == http2.ErrCodeProtocol || reset.Code == http2.ErrCodeFlowControl {
		x.t.Errorf("request %d blames a server that kept the rules: %v", id, got.Err)
	}
	if got.Stage == conn.NotSent || got.Stage == conn.NotProcessed {
		x.t.Cleanup(func() {
			Equal(x.t, fmt.Sprintf("request %d was processed, despite %v", id, got.Err), x.processed[id], false)
		})
	}
}

// FuzzServerFrames gives three open requests arbitrary bytes after the server's SETTINGS.
func FuzzServerFrames(f *testing.F) {
	const ends, last = http2.FlagHeadersEndHeaders, http2.FlagHeadersEndStream
	for _, frames := range [][]func(*http2.Framer) error{
		{rawFrame(http2.FrameHeaders, ends, 1, "\x88\x5c\x012"), rawFrame(http2.FrameData, http2.FlagDataPadded, 1, "\x01ab\x00"), rawFrame(http2.FrameHeaders, ends|last, 1, "\x40\x01a\x01b")},
		{rawFrame(http2.FrameHeaders, ends, 3, "\x08\x03100"), rawFrame(http2.FrameHeaders, last, 3, "\x20\x3f\x01"), rawFrame(http2.FrameContinuation, ends, 3, "\x89")},
		{rawFrame(http2.FrameSettings, 0, 0, "\x00\x04\x00\x10\x00\x00\x00\x03\x00\x00\x00\x00"), rawFrame(http2.FrameWindowUpdate, 0, 0, "\x00\x10\x00\x00")},
		{rawFrame(http2.FrameRSTStream, 0, 5, "\x00\x00\x00\x07"), rawFrame(http2.FramePing, 0, 0, "12345678"), rawFrame(http2.FrameGoAway, 0, 0, "\x00\x00\x00\x01\x00\x00\x00\x00")},
	} {
		var seed bytes.Buffer
		for _, frame := range frames {
			_ = frame(http2.NewFramer(&seed, nil))
		}
		f.Add(seed.Bytes(), uint8(255))
		f.Add(seed.Bytes(), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, pieceSize uint8) {
		before := allocated()
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }()
			base := &http.Transport{MaxResponseHeaderBytes: 4096, ExpectContinueTimeout: time.Second, DisableCompression: true}
			c := open(t, engine.NewEngine(base), base, near)
			_ = http2.NewFramer(far, nil).WriteSettings()
			var callers sync.WaitGroup
			for _, req := range []*http.Request{
				get(t),
				request(t.Context(), "PUT", streamed(t, strings.NewReader(textOf(4))), "Expect", "100-continue"),
				request(t.Context(), "HEAD", nil),
			} {
				synctest.Wait()
				callers.Go(func() {
					got := c.do(req)
					if text, err := got.read(); err == nil && req.Method != "HEAD" && got.ContentLength >= 0 {
						Equal(t, "length", int64(len(text)), got.ContentLength)
					}
				})
			}
			for rest := input; len(rest) > 0; rest = rest[min(int(pieceSize)+1, len(rest)):] {
				synctest.Wait()
				_, _ = far.Write(rest[:min(int(pieceSize)+1, len(rest))])
			}
			callers.Wait() // The connection stays open, and only a ping can end what the input left unfinished.
		})
		if used := allocated() - before; used > 4*mib+2000*uint64(len(input)) {
			t.Errorf("%d bytes of input took %d bytes of memory", len(input), used)
		}
	})
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}
