package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

func wantHistory(t *testing.T, tracker *retry.Tracker, want ...retry.Attempt) {
	t.Helper()
	if diff := cmp.Diff(want, tracker.History(), cmpopts.EquateErrors()); diff != "" {
		t.Fatalf("history (-want +got):\n%s", diff)
	}
}

func TestHistoryTellsEachAttemptOnce(t *testing.T) {
	const s = time.Second
	bothWays(t, func(t *testing.T, over builder) {
		next := &scripted{steps: []step{{s, 503, nil}, {s, 0, nil}, {time.Hour, 200, nil}, {s, 200, nil}}}
		get, _ := over(next, retry.Policy{MaxRetries: 3, BaseDelay: s, HedgeAfter: 5 * s})
		ctx, outer := retry.Track(t.Context())
		ctx, inner := retry.Track(ctx)
		wantText(t, "4")(get(Get(ctx, "http://a")))
		for _, tracker := range []*retry.Tracker{outer, inner} {
			wantHistory(t, tracker,
				retry.Attempt{Address: "replica1", Took: s, Paused: s, StatusCode: 503},
				retry.Attempt{Address: "replica2", Took: s, Paused: 2 * s, Err: io.ErrUnexpectedEOF},
				retry.Attempt{Address: "replica3", Took: 6 * s, Err: fault.ErrOvertaken},
				retry.Attempt{Address: "replica4", Took: s, StatusCode: 200})
			Equal(t, "totals", fmt.Sprint(tracker.Attempts(), tracker.Paused(), tracker.GaveUp()), "4 3s <nil>")
		}
	})
}

func TestHistoryPartsTheWaitForAConnectionFromTheRest(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		var count int
		get, _ := over(RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			trace := httptrace.ContextClientTrace(req.Context())
			trace.GetConn("a:80")
			time.Sleep(time.Second)
			count++
			if count == 2 {
				trace.GotConn(httptrace.GotConnInfo{})
				time.Sleep(time.Minute)
			}
			return nil, io.EOF
		}), retry.Policy{MaxRetries: 1})
		ctx, tracker := retry.Track(t.Context())
		_, _ = get(Get(ctx, "http://a"))
		wantHistory(t, tracker, retry.Attempt{Waited: time.Second, Err: io.EOF}, retry.Attempt{Waited: time.Second, Took: time.Minute, Err: io.EOF})
	})
}

func TestHistoryHasThePeersAddressAndWhyABodyBroke(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		server := Start(t, proto, breaking("ETag", `"v1"`, slice("bytes 10-25/26", alphabet[10:])))
		ctx, tracker := retry.Track(t.Context())
		req := Get(ctx, server.URL)
		resp := Want(t, 200, alphabet)(r.RoundTrip(req))
		Equal(t, "the response names the caller's request", resp.Request == req, true)
		var story []string
		for _, a := range tracker.History() {
			story = append(story, fmt.Sprint(a.Address, " ", a.StatusCode, a.Err != nil))
		}
		Equal(t, "history", story, []string{req.URL.Host + " 200 true", req.URL.Host + " 206 false"})
	})
}

func TestGaveUpAndTheStatisticsSayWhyAFailureWasNotRetried(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		for _, c := range []struct {
			method   string
			step     step
			deadline time.Duration
			reason   string
			stats    retry.Stats
		}{
			{"GET", step{0, 200, nil}, time.Hour, "<nil>", retry.Stats{}},
			{"GET", step{0, 404, nil}, time.Hour, "<nil>", retry.Stats{}},
			{"GET", step{time.Hour, 200, nil}, time.Minute, "<nil>", retry.Stats{}},
			{"POST", step{0, 503, nil}, time.Hour, "unsafe", retry.Stats{Unsafe: 1}},
			{"GET", step{0, 0, nil}, time.Hour, "no retries left", retry.Stats{Retries: 1, Exhausted: 1}},
			{"GET", step{0, 429, http.Header{"Retry-After": {"60"}}}, time.Hour, "pause too long", retry.Stats{PauseTooLong: 1}},
			{"GET", step{0, 503, nil}, time.Millisecond, "pause too long", retry.Stats{PauseTooLong: 1}},
		} {
			get, stats := over(&scripted{steps: []step{c.step}}, retry.Policy{MaxRetries: 1, BaseDelay: time.Second})
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			ctx, tracker := retry.Track(ctx)
			_, _ = get(NewRequest(ctx, c.method, "http://a", nil))
			cancel()
			Equal(t, fmt.Sprint(c, tracker.GaveUp()), strings.Contains(fmt.Sprint(tracker.GaveUp()), c.reason), true)
			Equal(t, "stats", stats(), c.stats)
		}
		get, stats := over(&scripted{steps: []step{{0, 503, nil}}}, retry.Policy{MaxRetries: 1000})
		ctx, tracker := retry.Track(t.Context())
		_, _ = get(Get(ctx, "http://a"))
		WantError(t, tracker.GaveUp(), "budget")
		Equal(t, "over budget", stats().OverBudget, 1)
	})
}

func TestARetryThatLeavesABadAddressCostsNoBudget(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		get, stats := over(RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return nil, layer.MarkRerouted(nil, io.ErrUnexpectedEOF)
		}), retry.Policy{MaxRetries: 500})
		_, _ = get(Get(t.Context(), "http://a"))
		Equal(t, "stats", stats(), retry.Stats{Retries: 500, Exhausted: 1})
	})
}

func TestATokenFetchBelowHasItsOwnRetriesAndIsNotTracked(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		tokens := &scripted{steps: []step{{0, 503, nil}, {0, 503, nil}, {0, 200, nil}}}
		api := &scripted{steps: []step{{0, 200, nil}}}
		get, _ := over(RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			Want(t, 200, "3")(retry.New(tokens).RoundTrip(Get(req.Context(), "http://a/token")))
			return api.RoundTrip(req)
		}), retry.Policy{MaxRetries: 1})
		ctx, tracker := retry.Track(t.Context())
		wantText(t, "1")(get(Get(ctx, "http://a/api")))
		Equal(t, "attempts, history", []int{tracker.Attempts(), len(tracker.History())}, []int{1, 1})
	})
}

func TestHistoryIsBoundedAndHoldsNoQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var count atomic.Int32
		disguised := &http.Client{Transport: RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return nil, errors.New(fmt.Sprint("number ", count.Add(1)))
		})}
		r := retry.New(RoundTripFunc(disguised.Do))
		ctx, tracker := retry.Track(t.Context())
		for range 5000 {
			_, _ = r.RoundTrip(Get(ctx, "http://a/?secret"))
		}
		history := tracker.History()
		Equal(t, "bounded", len(history) < 5000, true)
		Equal(t, "the latest", history[len(history)-1].Err.Error(), `Get "http://a/": number 5000`)
	})
}

func TestThePoolsMarkIsTakenOffAnError(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		get, _ := over(RoundTripFunc(func(*http.Request) (*http.Response, error) {
			return nil, layer.MarkRerouted(nil, io.ErrUnexpectedEOF)
		}), retry.Policy{MaxRetries: 1})
		ctx, tracker := retry.Track(t.Context())
		_, err := get(Get(ctx, "http://a"))
		for _, err := range []error{err, tracker.History()[0].Err} {
			if fromClient, ok := errors.AsType[*url.Error](err); ok {
				err = fromClient.Err
			}
			Equal(t, "the cause is bare", err == io.ErrUnexpectedEOF, true) //nolint:errorlint // Programs compare it so.
		}
	})
}
