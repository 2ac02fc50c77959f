package retry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

var hedging = retry.Policy{MaxRetries: 2, BaseDelay: time.Second, HedgeAfter: time.Second}

func TestAHedgeAnswersForARequestThatHangs(t *testing.T) {
	everyWay(t, func(t *testing.T, over serverBuilder) {
		var count atomic.Int32
		loserEnded := make(chan struct{})
		get, stats := over(inTurn(&count, func(w http.ResponseWriter, r *http.Request) {
			silent(w, r)
			close(loserEnded)
		}, echo), hedging)
		began := time.Now()
		wantText(t, "data")(get(Post(t.Context(), "http://a", "data", "Idempotency-Key", "1")))
		<-loserEnded
		wantText(t, "")(get(Get(t.Context(), "http://a")))
		Equal(t, "time", time.Since(began), time.Second)
		Equal(t, "stats", stats(), retry.Stats{Retries: 1, Hedges: 1, HedgesWon: 1})
	})
}

func TestTheFirstGoodHeadWins(t *testing.T) {
	const s, never = time.Second, time.Hour
	for name, c := range map[string]struct {
		steps  []step
		winner string
		time   time.Duration
		stats  retry.Stats
	}{
		"the first, in time":       {[]step{{s / 2, 200, nil}}, "1", s / 2, retry.Stats{}},
		"the first, late":          {[]step{{2 * s, 200, nil}, {never, 200, nil}}, "1", 2 * s, retry.Stats{Retries: 1, Hedges: 1}},
		"a hedge's 404":            {[]step{{never, 200, nil}, {s, 404, nil}}, "2", 2 * s, retry.Stats{Retries: 1, Hedges: 1, HedgesWon: 1}},
		"not a hedge's 503":        {[]step{{9 * s, 200, nil}, {0, 503, nil}}, "1", 9 * s, retry.Stats{Retries: 1, Hedges: 1}},
		"not a hedge's error":      {[]step{{9 * s, 200, nil}, {0, 0, nil}}, "1", 9 * s, retry.Stats{Retries: 1, Hedges: 1}},
		"not the first's late 503": {[]step{{2 * s, 503, nil}, {8 * s, 200, nil}}, "2", 9 * s, retry.Stats{Retries: 1, Hedges: 1, HedgesWon: 1}},
		"a retry's hedge":          {[]step{{0, 503, nil}, {never, 200, nil}, {0, 200, nil}}, "3", 2 * s, retry.Stats{Retries: 2, Hedges: 1, HedgesWon: 1}},
		"a retry, with no second hedge": {
			[]step{{3 * s, 503, nil}, {0, 0, nil}, {9 * s, 200, nil}}, "3", (3 + 2 + 9) * s, retry.Stats{Retries: 2, Hedges: 1},
		},
		"a retry, when either failure allows": {
			[]step{{3 * s, 0, nil}, {0, 429, http.Header{"Retry-After": {"4"}}}, {0, 200, nil}}, "3", (3 + 4) * s, retry.Stats{Retries: 2, Hedges: 1},
		},
		"the last failure": {[]step{{3 * s, 503, nil}}, "3", (4 + 2 + 3) * s, retry.Stats{Retries: 2, Hedges: 1, Exhausted: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, over builder) {
				for _, deaf := range []bool{false, true} {
					next, began := &scripted{steps: c.steps, deaf: deaf}, time.Now()
					get, stats := over(next, hedging)
					wantText(t, c.winner)(get(Get(t.Context(), "http://a")))
					Equal(t, "time", time.Since(began), c.time)
					Equal(t, "stats", stats(), c.stats)
					next.wantAllClosed(t)
				}
			})
		})
	}
}

func TestThePoolIsToldOfAHedgeAndOnlyAnOvertakenAttemptIsBlamed(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		for hedgeTakes, blamed := range map[time.Duration][]bool{0: {true, false}, time.Hour: {false, false}} {
			next := &scripted{steps: []step{{time.Minute, 200, nil}, {hedgeTakes, 200, nil}}}
			get, _ := over(next, hedging)
			_, err := get(Get(t.Context(), "http://a"))
			WantIs(t, err, nil)
			next.wantAllClosed(t)
			var told []string
			for i, req := range next.requests {
				link := layer.SettingsOf(req).Attempt
				told = append(told, fmt.Sprint(link.Hedge, " ", link.Avoid))
				Equal(t, "blamed", fault.TooSlow(context.Cause(req.Context())), blamed[i])
			}
			Equal(t, "hedge, avoid", told, []string{"false ", "true replica1"})
		}
	})
}

func TestWhatMayNotBeRetriedIsNotHedged(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		ctx, url := t.Context(), "http://a"
		trailing := NewRequest(ctx, "PUT", url, strings.NewReader("data"))
		trailing.Trailer = http.Header{"Digest": nil}
		for name, req := range map[string]*http.Request{
			"POST":            Post(ctx, url, "pay"),
			"a one-shot body": NewRequest(ctx, "PUT", url, &Body{Reader: strings.NewReader("data")}),
			"a precondition":  NewRequest(ctx, "PUT", url, nil, "If-Match", `"v1"`),
			"a trailer":       trailing,
			"disabled":        Get(retry.Disable(ctx), url),
			"an SDK's":        Get(ctx, url, "X-Stainless-Retry-Count", "0"),
		} {
			next := &scripted{steps: []step{{time.Minute, 200, nil}}}
			get, _ := over(next, hedging)
			wantText(t, "1")(get(req))
			Equal(t, name, len(next.requests), 1)
		}
		get, stats := over(&scripted{steps: []step{{time.Minute, 200, nil}}}, retry.Policy{HedgeAfter: time.Second})
		wantText(t, "1")(get(Get(ctx, url)))
		Equal(t, "without retries", stats(), retry.Stats{})
	})
}

func TestHedgesLeaveHalfOfTheBudgetToRealRetries(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		get, stats := over(&scripted{steps: []step{{2 * time.Millisecond, 503, nil}}}, retry.Policy{MaxRetries: 1, HedgeAfter: time.Millisecond})
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() { _, _ = get(Get(t.Context(), "http://a")) })
		}
		callers.Wait()
		Equal(t, fmt.Sprintf("%+v", stats()), stats().Hedges > 0 && stats().Retries == 2*stats().Hedges, true)
	})
}

// rewinding returns a PUT whose bodies all read from one source.
func rewinding(ctx context.Context) (*http.Request, *[]*Body) {
	source, bodies := strings.NewReader(alphabet), new([]*Body)
	req := NewRequest(ctx, "PUT", "http://a", nil)
	req.GetBody = func() (io.ReadCloser, error) {
		_, err := source.Seek(0, io.SeekStart)
		*bodies = append(*bodies, &Body{Reader: iotest.OneByteReader(source)})
		return (*bodies)[len(*bodies)-1], err
	}
	req.Body, _ = req.GetBody()
	return req, bodies
}

// slowUploads reads a byte of each body every second, and then lets next answer.
func slowUploads(next http.RoundTripper, uploads chan<- string) RoundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		var got strings.Builder
		for err := error(nil); err == nil; time.Sleep(time.Second) {
			_, err = io.CopyN(&got, req.Body, 1)
		}
		_ = req.Body.Close()
		uploads <- got.String()
		return next.RoundTrip(req)
	}
}

func TestAHedgeWaitsUntilTheFirstAttemptHasReadItsBody(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		uploads := make(chan string, 2)
		get, _ := over(slowUploads(&scripted{steps: []step{{time.Hour, 200, nil}, {0, 200, nil}}}, uploads), hedging)
		req, bodies := rewinding(t.Context())
		wantText(t, "2")(get(req))
		Equal(t, "uploads", []string{<-uploads, <-uploads}, []string{alphabet, alphabet})
		Equal(t, "closes", []int32{(*bodies)[0].Closes.Load(), (*bodies)[1].Closes.Load()}, []int32{1, 1})
	})
}

func TestAHedgeThatLostLeavesTheSourceToTheCaller(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		get, stats := over(slowUploads(&scripted{steps: []step{{3500 * time.Millisecond, 200, nil}}}, make(chan string, 2)), hedging)
		req, bodies := rewinding(t.Context())
		wantText(t, "1")(get(req))
		again, _ := req.GetBody()
		time.Sleep(time.Hour)
		data, err := io.ReadAll(again)
		wantText(t, alphabet)(string(data), err)
		Equal(t, "hedges, closes", fmt.Sprint(stats().Hedges, (*bodies)[1].Closes.Load()), "1 1")
	})
}

func TestAGetBodyThatFailsCostsOnlyTheHedge(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		get, stats := over(&scripted{steps: []step{{time.Minute, 200, nil}}}, hedging)
		req := NewRequest(t.Context(), "PUT", "http://a", strings.NewReader("data"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		wantText(t, "1")(get(req))
		Equal(t, "stats", stats(), retry.Stats{})
	})
}

func TestALoserDoesNotShareTheCallersRequest(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		next := &scripted{steps: []step{{time.Hour, 200, nil}, {0, 200, nil}}}
		get, _ := over(next, hedging)
		req := Get(t.Context(), "http://a/1", "Page", "1")
		wantText(t, "2")(get(req))
		req.Header.Set("Page", "2")
		req.URL.Path = "/2"
		Equal(t, "the loser's", next.requests[0].Header.Get("Page")+next.requests[0].URL.Path, "1/1")
	})
}

func TestAPanicBelowAHedgedRequestReachesItsCaller(t *testing.T) {
	r := &retry.Transport{Policy: hedging, Next: RoundTripFunc(func(*http.Request) (*http.Response, error) { panic("below") })}
	defer func() { Equal(t, "panic", fmt.Sprint(recover()), "below") }()
	_, _ = r.RoundTrip(Get(t.Context(), "http://a"))
}

func TestNoMixOfDelaysAndFailuresLeaksOrExceedsTheLimits(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		random := rand.New(rand.NewPCG(1, 2))
		seconds := func(most int) time.Duration { return time.Duration(random.IntN(most+1)) * time.Second }
		for range 1000 {
			next := &scripted{deaf: random.IntN(2) == 0}
			for range 4 {
				next.steps = append(next.steps, step{after: seconds(4), status: []int{0, 200, 404, 503}[random.IntN(4)]})
			}
			policy := retry.Policy{MaxRetries: random.IntN(4), BaseDelay: seconds(1), AttemptTimeout: seconds(3), StallTimeout: seconds(1), HedgeAfter: seconds(2)}
			get, stats := over(next, policy)
			ctx, cancel := context.WithTimeout(t.Context(), seconds(12))
			ctx, tracker := retry.Track(ctx)
			method := []string{"PUT", "POST"}[random.IntN(2)]
			_, _ = get(NewRequest(ctx, method, "http://a", strings.NewReader("data")))
			recorded := len(tracker.History())
			cancel()
			next.wantAllClosed(t)
			most := map[string]int{"PUT": 1 + policy.MaxRetries, "POST": 1}[method]
			Equal(t, fmt.Sprint(method, policy, next.steps), len(next.requests) <= most && stats().Hedges <= 1, true)
			Equal(t, "recorded attempts", recorded, len(next.requests))
		}
	})
}

func TestALoserNeverReadsABufferThatTheCallerHasBack(t *testing.T) {
	for _, size := range []int{10, 1 << 20} {
		bothWays(t, func(t *testing.T, over builder) {
			var count atomic.Int32
			loser := make(chan *http.Request, 1)
			get, _ := over(RoundTripFunc(func(req *http.Request) (*http.Response, error) {
				if count.Add(1) == 1 {
					loser <- req
					<-req.Context().Done()
					return nil, req.Context().Err()
				}
				again, err := req.GetBody()
				data, _ := io.ReadAll(io.MultiReader(req.Body, again))
				return &http.Response{StatusCode: 200, Body: io.NopCloser(bytes.NewReader(data))}, err
			}), retry.Policy{MaxRetries: 1, HedgeAfter: time.Second})
			buffer := bytes.Repeat([]byte("a"), size)
			wantText(t, strings.Repeat("a", 2*size))(get(NewRequest(t.Context(), "PUT", "http://a", bytes.NewReader(buffer))))
			clear(buffer)
			req := <-loser
			again, _ := req.GetBody()
			for _, body := range []io.Reader{req.Body, again} {
				late, _ := io.ReadAll(body)
				Equal(t, "it reads the buffer's next content", bytes.Contains(late, []byte{0}), false)
			}
		})
	}
}

func TestAResendBelowAndAHedgeNeverRewindEachOthersBody(t *testing.T) {
	const text = "the body"
	for name, resendAfter := range map[string]time.Duration{"the resend is first": 0, "the hedge is first": 2 * time.Second} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, over builder) {
				var count atomic.Int32
				get, _ := over(RoundTripFunc(func(req *http.Request) (resp *http.Response, err error) {
					body := req.Body
					if count.Add(1) == 1 { // Its connection is dead, so the transport sends it again.
						_, _ = io.Copy(io.Discard, body)
						_ = body.Close()
						time.Sleep(resendAfter)
						if body, err = req.GetBody(); err != nil {
							return nil, err
						}
					}
					defer body.Close()
					start, _ := io.ReadAll(io.LimitReader(body, 3))
					time.Sleep(time.Minute)
					rest, _ := io.ReadAll(body)
					Equal(t, "upload", string(start)+string(rest), text)
					return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
				}), retry.Policy{MaxRetries: 1, HedgeAfter: time.Second})
				source := io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
				req := NewRequest(t.Context(), "PUT", "http://a", source)
				req.GetBody = func() (io.ReadCloser, error) {
					_, err := source.Seek(0, io.SeekStart)
					return io.NopCloser(source), err
				}
				wantText(t, "")(get(req))
				time.Sleep(time.Hour)
			})
		})
	}
}
