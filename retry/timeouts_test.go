package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

func wantTimeout(t *testing.T, err, target error) {
	t.Helper()
	WantIs(t, err, target)
	timeout, ok := errors.AsType[net.Error](err)
	Equal(t, "reports a timeout", ok && timeout.Timeout(), true)
}

func TestAnAttemptThatTimesOutIsRetriedAtOnceIfThatIsSafe(t *testing.T) {
	everyWay(t, func(t *testing.T, over serverBuilder) {
		var count atomic.Int32
		get, stats := over(inTurn(&count, silent, echo, silent), retry.Policy{MaxRetries: 2, BaseDelay: time.Second, AttemptTimeout: time.Minute})
		began := time.Now()
		wantText(t, "data")(get(NewRequest(t.Context(), "PUT", "http://a", strings.NewReader("data"))))
		Equal(t, "time", time.Since(began), time.Minute)

		_, err := get(Post(t.Context(), "http://a", "pay"))
		wantTimeout(t, err, retry.ErrAttemptTimeout)
		_, err = get(Get(retry.Disable(t.Context()), "http://a"))
		wantTimeout(t, err, retry.ErrAttemptTimeout)
		_, err = get(Get(t.Context(), "http://a"))
		wantTimeout(t, err, retry.ErrAttemptTimeout)
		Equal(t, "requests", count.Load(), 2+1+1+3)
		Equal(t, "stats", stats(), retry.Stats{Retries: 3, TimedOut: 6, Unsafe: 1, Exhausted: 2})
	})
}

func TestAPOSTThatTimesOutWhileDialingIsRetried(t *testing.T) {
	for _, wrap := range []func(*http.Transport) http.RoundTripper{
		func(base *http.Transport) http.RoundTripper { return base },
		func(base *http.Transport) http.RoundTripper { return pool.From(base) },
	} {
		bothWays(t, func(t *testing.T, over builder) {
			var count atomic.Int32
			base, began := InMemory(t, inTurn(&count, echo)), time.Now()
			dial := base.DialContext
			base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				time.Sleep(time.Until(began.Add(1500 * time.Millisecond)))
				return dial(ctx, network, address)
			}
			next := wrap(base)
			defer layer.CloseIdle(next)
			get, stats := over(next, retry.Policy{MaxRetries: 2, AttemptTimeout: time.Second})
			wantText(t, "pay")(get(Post(t.Context(), "http://a", "pay")))
			Equal(t, "requests", count.Load(), 1)
			Equal(t, "stats", stats(), retry.Stats{Retries: 1, TimedOut: 1})
			synctest.Wait()
		})
	}
}

func TestNeitherTimeoutEndsABodyThatTricklesOrACallerThatDawdles(t *testing.T) {
	eachEngine(t, func(t *testing.T, serve func(*testing.T, http.HandlerFunc) http.RoundTripper) {
		synctest.Test(t, func(t *testing.T) {
			next := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				for _, letter := range alphabet {
					Flush(w, string(letter))
					time.Sleep(900 * time.Millisecond)
				}
			})
			r := &retry.Transport{Next: next, Policy: retry.Policy{MaxRetries: 2, AttemptTimeout: time.Second, StallTimeout: time.Second, HedgeAfter: time.Second}}
			resp, err := r.RoundTrip(Get(t.Context(), "http://a"))
			time.Sleep(5 * time.Second)
			Want(t, 200, alphabet)(resp, err)
			Equal(t, "stats", r.Stats(), retry.Stats{})
		})
	})
}

func TestABodyThatStallsHealsOrIsFetchedAgainAndOtherwiseFails(t *testing.T) {
	stalls := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "26")
		Flush(w, alphabet[:10])
		<-r.Context().Done()
	}
	tagged := func(h http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			h(w, r)
		}
	}
	file := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(alphabet))
	}
	everyWay(t, func(t *testing.T, over serverBuilder) {
		var count atomic.Int32
		policy := retry.Policy{MaxRetries: 2, AttemptTimeout: time.Minute, StallTimeout: time.Second}
		get, stats := over(inTurn(&count, tagged(stalls), silent, tagged(file), stalls), policy)
		began := time.Now()
		wantText(t, alphabet)(get(Get(t.Context(), "http://a")))
		Equal(t, "time", time.Since(began), time.Second+time.Minute)
		_, err := get(Post(t.Context(), "http://a", ""))
		wantTimeout(t, err, retry.ErrStalled)
		Equal(t, "requests, stalls", fmt.Sprint(count.Load(), stats().Stalls), "4 2")
	})
}

// queueing stands at a pool's limit between two stretches of dialing, and then hangs.
func queueing(before, queued time.Duration) RoundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		link := layer.SettingsOf(req).Attempt
		time.Sleep(before)
		link.OnQueue(true)
		time.Sleep(queued)
		link.OnQueue(false)
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
}

func TestTimeAtThePoolsLimitCountsForNoTimer(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		next := queueing(time.Second, time.Hour)
		for _, next := range []http.RoundTripper{next, &retry.Transport{Next: next, Policy: retry.Policy{AttemptTimeout: time.Minute}}} {
			get, stats := over(next, retry.Policy{MaxRetries: 1, AttemptTimeout: 3 * time.Second, HedgeAfter: 2 * time.Second})
			began := time.Now()
			_, err := get(Get(t.Context(), "http://a"))
			WantIs(t, err, retry.ErrAttemptTimeout)
			Equal(t, "time to the hedge, and the hedge's", time.Since(began), (time.Hour+2*time.Second)+(time.Hour+3*time.Second))
			Equal(t, "stats", stats(), retry.Stats{Retries: 1, Hedges: 1, TimedOut: 2, Exhausted: 1})
		}
	})
}

func TestATransportsTimeoutsHoldUnderALoopAbove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var count atomic.Int32
		r := retry.New(InMemory(t, inTurn(&count, silent, Hang, Say("ok"))))
		r.AttemptTimeout, r.StallTimeout, r.HedgeAfter = time.Minute, time.Minute, time.Second
		defer r.CloseIdleConnections()
		data, err := retry.NewClient(&http.Client{Transport: r}).DoJSON(Get(t.Context(), "http://a"), 0)
		wantText(t, "ok")(string(data), err)
		Equal(t, "stats", r.Stats(), retry.Stats{TimedOut: 1, Stalls: 1})
	})
}

func TestAHeadThatComesAfterItsTimeoutIsClosed(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		late := &Body{Reader: strings.NewReader("late")}
		get, _ := over(RoundTripFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			return &http.Response{StatusCode: 200, Body: late}, nil
		}), retry.Policy{AttemptTimeout: time.Second})
		_, err := get(Get(t.Context(), "http://a"))
		WantIs(t, err, retry.ErrAttemptTimeout)
		Equal(t, "closes", late.Closes.Load(), 1)
	})
}

func TestTheCallersLeavingIsNoTimeoutOfOurs(t *testing.T) {
	everyWay(t, func(t *testing.T, over serverBuilder) {
		get, stats := over(silent, retry.Policy{MaxRetries: 2, AttemptTimeout: time.Minute, HedgeAfter: time.Second})
		cause := errors.New("enough")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(2*time.Second, func() { cancel(cause) })
		_, err := get(Get(ctx, "http://a"))
		WantIs(t, err, cause)
		Equal(t, "stats", stats(), retry.Stats{Retries: 1, Hedges: 1})
	})
}

func TestAnUpgradedConnectionStaysWritableAndMayBeQuiet(t *testing.T) {
	server := Script(t, Plain, func(c *Conn) {
		c.Request()
		c.Send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(c, c.In)
	})
	for _, next := range []http.RoundTripper{pool.New(), Base()} {
		r := quick(t, next)
		r.AttemptTimeout, r.StallTimeout = time.Minute, time.Nanosecond
		conn, _ := Open(t)(r.RoundTrip(Get(t.Context(), server.URL, "Connection", "Upgrade", "Upgrade", "echo"))).Body.(io.ReadWriter)
		_, _ = io.WriteString(conn, "ping")
		data, err := io.ReadAll(io.LimitReader(conn, 4))
		wantText(t, "ping")(string(data), err)
		Equal(t, "stats", r.Stats(), retry.Stats{})
	}
}
