package capped_test

import (
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestOnlyAStreamOfTheKindAskedForIsNotCapped(t *testing.T) {
	answer := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", r.Header.Get("Answer"))
		_, _ = io.CopyN(w, Endless('x'), 200)
	}
	eachNext(t, answer, func(t *testing.T, c *capped.Transport, url string) {
		for _, want := range []struct {
			field, asked, answered string
			passes                 bool
		}{
			{"Accept", "application/json, Application/X-NDJSON ; q=0.5", "application/x-ndjson; charset=utf-8", true},
			{"accept", "application/jsonl", "application/x-ndjson", true},
			{"Accept", "application/json-seq", "application/geo+json-seq", true},
			{"Content-Type", "application/grpc", "application/grpc+proto", true},
			{"Content-Type", "application/grpc-web+proto", "application/grpc-web+proto", true},
			{"Content-Type", "application/connect+json", "application/connect+json", true},
			{"Accept", "*/*", "application/x-ndjson", false},
			{"Accept", "application/json", "application/grpc", false},
			{"Accept", "application/x-ndjson", "application/json", false},
			{"Accept", "application/x-ndjson", "text/event-stream", false},
			{"Accept", "text/html, text/event-stream; Q=0.0", "text/event-stream", false},
			{"Content-Type", "application/x-ndjson", "application/x-ndjson", false},
			{"Content-Type", "application/proto", "application/connect+proto", false},
			{"Content-Type", "application/grpc", "text/html", false},
		} {
			_, err := Text(c.RoundTrip(Post(t.Context(), url, "", want.field, want.asked, "Answer", want.answered)))
			Equal(t, want.asked+" answered by "+want.answered, []bool{err == nil, errors.Is(err, capped.ErrBodyTooLarge)}, []bool{want.passes, !want.passes})
		}
	})
}

func TestACallLiftsTheCapForItsOwnRequestOnly(t *testing.T) {
	eachNext(t, sized, func(t *testing.T, c *capped.Transport, url string) {
		call := layer.Begin(Get(capped.WithLimit(t.Context(), 5), url+"/length?200"))
		call.Uncapped = true
		_, err := Text(c.RoundTrip(call.Request))
		WantIs(t, err, nil)
		_, err = Text(c.RoundTrip(Get(call.Request.Context(), url+"/token?200")))
		WantIs(t, err, capped.ErrBodyTooLarge)
	})
}

func TestALengthThatMiddlewareLeftStaleDoesNotLiftTheCap(t *testing.T) {
	c := &capped.Transport{MaxBody: 100, Next: RoundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{ContentLength: 10, Body: io.NopCloser(io.LimitReader(Endless('x'), 200))}, nil
	})}
	_, err := Text(c.RoundTrip(Get(t.Context(), "http://a")))
	WantIs(t, err, capped.ErrBodyTooLarge)
}
