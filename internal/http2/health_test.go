package http2_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/fault"
	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAPingFindsAConnectionThatHasGoneSilent(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		time.Sleep(time.Hour)
		Equal(t, "pings while idle", s.seen().pings, 0)
		s.update(func() { s.deaf = true })
		start := time.Now()
		got := c.do(get(t))
		got.wantFailure(t, conn.NotAnswered, "http2: client connection lost")
		Equal(t, "took", time.Since(start), 30*time.Second)
		Equal(t, "a retry may mend it, silent", []bool{fault.Network(got.Err), c.ended()[1].Silent}, []bool{true, true})
	})
}

func TestAQuietCallIsPingedNoMoreThanGRPCAllows(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		got, call := s.openBody(c, get(t))
		for _, step := range []struct {
			data  string
			wait  time.Duration
			pings int
		}{{"", 14 * time.Second, 0}, {"", time.Second, 1}, {"", 299 * time.Second, 1}, {"", time.Second, 2}, {"x", 15 * time.Second, 3}} {
			if step.data != "" {
				call.data(more, step.data)
			}
			time.Sleep(step.wait)
			Equal(t, "pings", s.seen().pings, step.pings)
		}
		call.data(end, "")
		got.want(t, 200, "x")
	})
}

func TestABusyConnectionIsNeitherPingedNorLostForALateAnswer(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.update(func() { s.deaf = true })
		got, call := s.openBody(c, get(t))
		time.Sleep(16 * time.Second)
		for range 10 {
			call.data(more, "x")
			time.Sleep(10 * time.Second)
		}
		Equal(t, "pings", s.seen().pings, 1)
		call.data(end, "")
		got.want(t, 200, "xxxxxxxxxx")
	})
}

func TestASlowUploadIsNotTakenForALostConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s, base := serve(t, far), &http.Transport{HTTP2: &http.HTTP2Config{PingTimeout: 3 * time.Second}}
		c := open(t, engine.NewEngine(base), base, slowLink{near})
		s.settings(streamWindow(10 * mib))
		s.grant(10 * mib)
		done, call := s.exchange(c, post(t, strings.Repeat("x", 2*mib)))
		s.await(func() bool { return call.ended })
		call.ok("")
		(<-done).want(t, 200, "")
	})
}

func TestSendPingTimeoutWorksAsInNetHTTP(t *testing.T) {
	base := &http.Transport{HTTP2: &http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: 2 * time.Second}}
	bubble(t, base, func(t *testing.T, c *client, s *server) {
		time.Sleep(10 * time.Second)
		Equal(t, "pings while idle", s.seen().pings, 10)
		s.update(func() { s.deaf = true })
		time.Sleep(3100 * time.Millisecond)
		Equal(t, "closed", c.Status().Closed, true)
		if err := c.do(get(t)).Err; !fault.Network(err) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("got %v, want the lost ping", err)
		}
	})
}

func TestAPingFindsASilentConnectionThoughEachCallerGivesUpSooner(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		s.update(func() { s.deaf = true })
		for start := time.Now(); !c.Status().Closed; time.Sleep(6 * time.Second) {
			if time.Since(start) > time.Minute {
				t.Fatal("the connection is still in use")
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			c.do(request(ctx, "GET", nil))
			cancel()
		}
	})
}

func TestAPingFreesARequestThatWaitsForTheQueue(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.stillServes(c)
		s.clog()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c.do(request(ctx, "GET", nil, "Big", strings.Repeat("~", mib)))
		time.Sleep(time.Minute)
		c.do(get(t)).wantFailure(t, conn.NotSent, "connection lost")
	})
}

func TestASlowServerThatAnswersPingsKeepsItsConnection(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		for range 200 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			c.do(request(ctx, "GET", nil))
			cancel()
		}
		Equal(t, "pings", s.seen().pings, 1)
		Equal(t, "draining", c.Status().Draining, false)
	})
}

func TestCancelingManyRequestsAtOnceKeepsTheConnection(t *testing.T) {
	bubble(t, nil, func(t *testing.T, c *client, s *server) {
		s.update(func() { s.deaf = true }) // As if the answer were still on its way.
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for range 200 {
			s.exchange(c, request(ctx, "GET", nil))
		}
		<-ctx.Done()
		synctest.Wait()
		s.stillServes(c)
	})
}
