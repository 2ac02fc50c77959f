package pool_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// misbehave echoes a request's body, unless its query asks for a fault.
func misbehave(c *cluster, replica int, posts *sync.Map) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		data, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if _, twice := posts.LoadOrStore(r.URL.Path, true); twice && r.Method == http.MethodPost {
			c.t.Errorf("POST %s arrived twice", r.URL)
		}
		text := string(data)
		switch r.URL.RawQuery {
		case "503":
			w.WriteHeader(503)
		case "close":
			w.Header().Set("Connection", "close")
		case "stream":
			Flush(w, text[:1])
			text = text[1:]
		case "cut":
			Cut(w, text[:1])
		case "crash":
			c.servers[replica].CloseClientConnections()
		}
		Say(text)(w, r)
	}
}

// mixedCall sends one request of a random kind, and fails only if it gets an answer that is not its own.
func mixedCall(c *cluster, id string, random *rand.Rand) error {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	ctx, cancel := context.WithCancelCause(patiently(c.t))
	defer cancel(nil)
	cause := []error{context.Canceled, fault.ErrAttemptTimeout, fault.ErrOvertaken}[random.IntN(3)]
	switch random.IntN(10) {
	case 0:
		defer time.AfterFunc(time.Duration(random.IntN(3000))*time.Microsecond, func() { cancel(cause) }).Stop()
	case 1:
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: func() { cancel(cause) }})
	case 2:
		c.pool.CloseIdleConnections()
	}
	text := id + strings.Repeat(".", []int{0, 3000, 70_000}[random.IntN(3)])
	var body io.Reader = strings.NewReader(text)
	if random.IntN(4) == 0 {
		body = oneShot(text)
	}
	query := pick("", "", "", "", "", "stream", "stream", "503", "close", pick("cut", "cut", "crash"))
	req := NewRequest(ctx, pick("POST", "PUT"), c.url+"/"+id+"?"+query, body)
	req.Close = random.IntN(20) == 0
	attempt := &layer.Attempt{OnQueue: func(bool) {}}
	if random.IntN(10) == 0 {
		attempt.Hedge, attempt.Avoid = true, c.Address(random.IntN(len(c.Hosts)))
	}
	resp, err := asAttempt(c.pool, req, attempt)
	if err == nil && random.IntN(8) == 0 {
		return resp.Body.Close()
	}
	got, err := Text(resp, err)
	switch {
	case context.Cause(ctx) == context.DeadlineExceeded: //nolint:errorlint // ErrAttemptTimeout matches it too.
		return fmt.Errorf("%s hung: %w", id, err)
	case !strings.HasPrefix(text, got) || err == nil && got != text:
		return fmt.Errorf("%s got %.20q (%d bytes)", id, got, len(got))
	}
	return nil
}

func TestNoMixOfFaultsAndCancellationsCrossesAnswersDoublesAPOSTOrLosesASlot(t *testing.T) {
	for _, limit := range []int{1, 3} {
		t.Run(fmt.Sprint("limit ", limit), func(t *testing.T) {
			eachCluster(t, func(t *testing.T, c *cluster) {
				c.pool.MaxConnections = limit
				var posts sync.Map
				for i := range c.Hosts {
					c.handle(i, misbehave(c, i, &posts))
				}
				burst(t, 12, 25, func(id string) error {
					var seed [32]byte
					copy(seed[:], id)
					return mixedCall(c, id, rand.New(rand.NewChaCha8(seed)))
				})
				wantAtLeast(t, "requests that arrived", c.servers[0].Requests()+c.servers[1].Requests()+c.servers[2].Requests(), 1)
			})
		})
	}
}
