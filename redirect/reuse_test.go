package redirect_test

import (
	"net/http"
	"net/url"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

func TestACopyOfAHopWithAnotherURLIsANewRequest(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.move("example.com/", 302, "/b")
		w.move("other/moved", 302, "/b")
		final := w.follow(t, Get(t.Context(), "http://example.com/")).Request
		second := newWeb(t, w.checked, HTTP2)
		second.routes = w.routes
		for _, through := range []*web{w, w, second} {
			for _, target := range []string{"http://other/b", "http://example.com:81/b", "http://other/moved"} {
				req := final.Clone(t.Context())
				req.URL, _ = url.Parse(target)
				req.Header.Set("Authorization", "its own")
				through.follow(t, req)
				seen := through.seen("Authorization")
				Equal(t, target, seen[len(seen)-1], "its own")
			}
		}
	})
}

func TestAHopThatIsSentAgainStaysStripped(t *testing.T) {
	for name, below := range map[string]func(*http.Request){
		"as it was": func(*http.Request) {},
		"rewritten": func(r *http.Request) { r.URL.RawQuery = "v=2" },
	} {
		t.Run(name, func(t *testing.T) {
			eachClient(t, func(t *testing.T, w *web) {
				second := newWeb(t, w.checked, HTTP2)
				second.above(addToken)
				w.layer.Policy, w.layer.Next = redirect.AnyHost(5), editing(w.layer.Next, below)
				w.above(addToken)
				w.move("example.com/", 302, "http://u:p@other")
				final := w.follow(t, Get(t.Context(), "http://example.com/#part")).Request
				w.take()
				for _, through := range []*web{w, second} {
					through.follow(t, final.Clone(t.Context()))
					Equal(t, "Authorization", through.seen("Authorization"), []string{""})
				}
			})
		})
	}
}

func TestMiddlewareAboveMayRepeatAHop(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy = redirect.AnyHost(5)
		w.above(addToken)
		next := w.client.Transport
		w.client.Transport = RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			if r.Response != nil {
				Want(t, 200, "arrived")(next.RoundTrip(r))
			}
			return next.RoundTrip(r)
		})
		w.move("example.com/", 302, "http://other/")
		w.follow(t, NewRequest(t.Context(), "DELETE", "http://example.com/", nil))
		for _, v := range w.take()[1:] {
			Equal(t, "hop", v.Method+v.Header.Get("Authorization"), "DELETE")
		}
	})
}

func TestARefusalDoesNotOutliveItsResponseInTheContext(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.move("example.com/", 302, "http://other/")
		ctx := Want(t, 302, "302")(w.client.Get("http://example.com/")).Request.Context()
		w.move("example.com/", 302, "/b")
		WantIs(t, redirect.Refusal(Want(t, 302, "302")(w.layer.RoundTrip(Get(ctx, "http://example.com/")))), nil)
		WantIs(t, redirect.Refusal(w.follow(t, Get(ctx, "http://example.com/"))), nil)
	})
}
