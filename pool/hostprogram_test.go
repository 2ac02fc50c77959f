package pool_test

import (
	"bytes"
	"context"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAKeptHeaderDoesNotKeepItsRequest(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Script(t, proto, func(c *Conn) { c.Responder(proto).AnswerAll(200, "ok") }), newPool(t)
		if proto != HTTP2 {
			server = Script(t, proto, func(c *Conn) { answerAll(c, OK("ok", "Etag: 1")) })
		}
		for _, size := range []int{100, 1 << 20} {
			payload := make([]byte, size)
			sent := weak.Make(&payload[0])
			header := Want(t, 200, "ok")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, bytes.NewReader(payload)))).Header
			Eventually(t, "the request's body is collected", func() bool {
				runtime.GC()
				return sent.Value() == nil
			})
			runtime.KeepAlive(header)
		}
		Equal(t, "idle", p.Stats().Idle, 1)
	})
}

func TestWaitingBehindOpenBodiesForcesNoCollection(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p := over(t, serve(Hang))
		p.MaxConnections = 1
		Open(t)(p.RoundTrip(Get(t.Context(), "http://a")))
		WantIs(t, <-start(p, Get(within(t, 5*time.Minute), "http://a")), context.DeadlineExceeded)
		runtime.ReadMemStats(&after)
		Equal(t, "forced collections", after.NumForcedGC, before.NumForcedGC)
	})
}

func TestADroppedBodyGivesItsSlotBackWhenItIsCollected(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := Start(t, proto, okOrHang, oneStream), newPool(t)
		p.MaxConnections = 1
		log := logTo(p)
		_, err := allLayers(p, time.Minute).RoundTrip(Get(t.Context(), server.URL+"/hang?secret"))
		WantIs(t, err, nil)
		waiter := start(p, Get(t.Context(), server.URL))
		Eventually(t, "the waiter is served, and the leak reported", func() bool {
			runtime.GC()
			return len(waiter) > 0 && strings.Contains(log.String(), "never closed")
		})
		WantIs(t, <-waiter, nil)
		text := log.String()
		Equal(t, text, []bool{strings.Contains(text, server.URL), strings.Contains(text, "secret")}, []bool{true, false})
	})
}

func TestADroppedBodyInABubbleEndsWithItsRequestAndCrashesNothing(t *testing.T) {
	eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
		p := over(t, serve(okOrHang))
		p.MaxConnections = 1
		_, err := p.RoundTrip(Get(within(t, time.Second), "http://a/hang"))
		WantIs(t, err, nil)
		awaitCleanups()
		getOK(t, p, "http://a")
	})
	awaitCleanups()
}

// awaitCleanups collects garbage until cleanups have run. It blocks on nothing that a bubble could own.
func awaitCleanups() {
	for range 2 {
		ran := new(atomic.Bool)
		runtime.AddCleanup(new([64]byte), func(ran *atomic.Bool) { ran.Store(true) }, ran)
		for !ran.Load() {
			runtime.GC()
		}
	}
}

func TestAShortContextUnderALongerClientTimeoutEndsOnTime(t *testing.T) {
	const limit = 20 * time.Millisecond
	for name, client := range clients {
		for stage, handler := range map[string]http.HandlerFunc{"head": neverAnswer, "body": Hang} {
			t.Run(name+"/"+stage, func(t *testing.T) {
				eachInMemory(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Transport) {
					began := time.Now()
					_, err := Text(client(over(t, serve(handler))).Do(Get(within(t, limit), "http://a")))
					WantIs(t, err, context.DeadlineExceeded)
					wantAtMost(t, "time", time.Since(began), limit+time.Millisecond)
					Equal(t, "blames the client's Timeout", strings.Contains(err.Error(), "Client.Timeout exceeded"), false)
				})
			})
		}
	}
}
