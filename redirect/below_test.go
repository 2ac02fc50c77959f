package redirect_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

func addToken(r *http.Request) { r.Header.Set("Authorization", "Bearer hunter2") }

func TestACredentialAddedBelowStopsAHopAwayFromHome(t *testing.T) {
	for name, add := range map[string]func(*http.Request){
		"a token":         addToken,
		"a raw map key":   func(r *http.Request) { r.Header["private-token"] = []string{"hunter2"} },
		"a listed header": func(r *http.Request) { r.Header.Set("X-Tenant", "hunter2") },
		"a second value":  func(r *http.Request) { r.Header.Add("X-Api-Key", "hunter2") },
		"a cookie":        func(r *http.Request) { r.AddCookie(&http.Cookie{Name: "id", Value: "hunter2"}) },
		"userinfo":        func(r *http.Request) { r.URL.User = url.UserPassword("u", "hunter2") },
		"a query":         func(r *http.Request) { r.URL.RawQuery = "api_key=hunter2" },
		"a new header":    func(r *http.Request) { r.Header = r.Header.Clone(); addToken(r) },
	} {
		for _, style := range []func(http.RoundTripper, func(*http.Request)) http.RoundTripper{editing, editingInPlace} {
			t.Run(name, func(t *testing.T) {
				eachClient(t, func(t *testing.T, w *web) {
					w.layer.Policy, w.layer.SensitiveHeaders = redirect.AnyHost(5), []string{"x-tenant"}
					w.layer.Next = retry.New(style(w.layer.Next, add))
					get := func() *http.Request {
						return Get(t.Context(), "http://example.com/", "X-Api-Key", "mine", "Cookie", "a=b")
					}
					for _, target := range []string{"/b", "https://example.com/b"} {
						w.move("example.com/", 302, target)
						w.follow(t, get())
					}
					for _, target := range []string{"http://example.com:81/", "https://a.example.com/"} {
						w.move("example.com/", 302, target)
						reason := redirect.Refusal(w.wantRefused(t, get(), 302, target, redirect.ErrCredentialBelow))
						WantError(t, reason, "above steady")
						Equal(t, "the secret is shown", strings.Contains(reason.Error()+w.log.String(), "hunter2"), false)
					}
					Equal(t, "warnings", strings.Count(w.log.String(), "above steady"), 1)
				})
			})
		}
	}
}

func TestATokenThatMiddlewareLeftOnAReusedRequestIsStillItsOwn(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Next = editingInPlace(w.layer.Next, addToken)
		w.move("example.com/", 302, "http://example.com:81/")
		req := Get(t.Context(), "http://example.com/")
		for range 2 {
			w.wantRefused(t, req, 302, "http://example.com:81/", redirect.ErrCredentialBelow)
		}
	})
}

func TestATokenOnAResponsesRequestThatIsSentAgainIsStillTheMiddlewares(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Next = editing(w.layer.Next, addToken)
		again := w.follow(t, Get(t.Context(), "http://example.com/")).Request.Clone(t.Context())
		w.move("example.com/", 302, "http://example.com:81/")
		w.wantRefused(t, again, 302, "http://example.com:81/", redirect.ErrCredentialBelow)
	})
}

func TestMiddlewareBelowThatAddsNoCredentialBlocksNothing(t *testing.T) {
	trace := func(r *http.Request) {
		r.Header = r.Header.Clone()
		r.Header.Set("Traceparent", "00-1-2-01")
		r.Header.Set("Idempotency-Key", "1")
		r.Header.Set("X-Session", "")
		r.URL.RawQuery += "&trace=1"
	}
	for _, style := range []func(http.RoundTripper, func(*http.Request)) http.RoundTripper{editing, editingInPlace} {
		for _, setsRequest := range []bool{true, false} {
			eachClient(t, func(t *testing.T, w *web) {
				next := style(w.layer.Next, trace)
				w.layer.Policy, w.layer.Next = redirect.AnyHost(5), RoundTripFunc(func(r *http.Request) (*http.Response, error) {
					resp, err := next.RoundTrip(r)
					if err == nil && !setsRequest {
						resp.Request = nil
					}
					return resp, err
				})
				w.move("example.com/", 302, "http://other/")
				w.follow(t, Get(t.Context(), "http://u:p@example.com/?token=mine", "Authorization", "mine", "Cookie", "a=b"))
				Equal(t, "Authorization", w.seen("Authorization"), []string{"mine", ""})
			})
		}
	}
}

func TestAnEditInPlaceIsSeenInAResponseWithoutARequest(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		next := editingInPlace(w.layer.Next, addToken)
		w.layer.Next = RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(r)
			if err == nil {
				resp.Request = nil
			}
			return resp, err
		})
		w.move("example.com/", 302, "http://example.com:81/")
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://example.com:81/", redirect.ErrCredentialBelow)
	})
}

func TestACredentialForAnotherHostGoesOnWithinThatHostOnly(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy, w.layer.Next = redirect.AnyHost(5), editing(w.layer.Next, func(r *http.Request) {
			if r.URL.Path == "/1" {
				addToken(r)
			}
		})
		w.move("example.com/", 302, "http://cdn/1")
		w.move("cdn/1", 302, "/2")
		w.move("cdn/2", 302, "http://other/")
		WantIs(t, redirect.Refusal(Want(t, 302, "302")(w.client.Get("http://example.com/"))), redirect.ErrCredentialBelow)
		Equal(t, "requests", len(w.take()), 3)
	})
}

func TestACredentialThatALayerFurtherDownTakesOffBlocksNothing(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		inner := w.layer
		inner.Policy = redirect.AnyHost(5)
		w.layer = &redirect.Transport{Policy: inner.Policy, Logger: inner.Logger, Next: editing(inner, func(r *http.Request) {
			addToken(r)
			r.Header.Set("X-Tenant", "1")
		})}
		w.client.Transport = w.layer
		w.checkWith(nil)
		w.move("example.com/", 302, "http://other/")
		w.follow(t, Get(t.Context(), "http://example.com/"))
		Equal(t, "Authorization", w.seen("Authorization"), []string{"Bearer hunter2", ""})

		w.layer.SensitiveHeaders = []string{"X-Tenant"} // The inner layer would let that through.
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://other/", redirect.ErrCredentialBelow)
	})
}

func TestACookieFromARetriedResponseBlocksNothing(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.withJar(map[string]string{"example.com": "id=old"})
		w.layer.Next = retry.New(w.layer.Next)
		w.move("example.com/", 302, "http://other/")
		moved := w.routes["example.com/"]
		w.routes["example.com/"] = func(out http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Cookie") != "id=old" {
				moved(out, r)
				return
			}
			out.Header()["Set-Cookie"] = []string{"id=new", `note="a b"`}
			out.Header().Set("Retry-After", "0")
			out.WriteHeader(503)
		}
		w.follow(t, Get(t.Context(), "http://example.com/"))
		Equal(t, "cookies", w.seen("Cookie"), []string{"id=old", `id=new; note="a b"`, ""})
	})
}

func TestACookieAddedBelowIsFoundAlthoughTheRedirectRenewsIt(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Next = editing(w.layer.Next, func(r *http.Request) { r.Header.Set("Cookie", "id=1") })
		w.move("example.com/", 302, "http://example.com:81/", "Set-Cookie", "id=1; Max-Age=60")
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://example.com:81/", redirect.ErrCredentialBelow)
	})
}

// hiding is middleware that edits a copy of each request, and puts show(request) in the response.
func hiding(next http.RoundTripper, edit func(*http.Request), show func(*http.Request) *http.Request) http.RoundTripper {
	return RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := editing(next, edit).RoundTrip(r)
		if err == nil {
			resp.Request = show(r)
		}
		return resp, err
	})
}

func TestACredentialIsFoundAlthoughMiddlewareHidesItsCopy(t *testing.T) {
	addCookie := func(r *http.Request) { r.AddCookie(&http.Cookie{Name: "id", Value: "hunter2"}) }
	for _, show := range []func(*http.Request) *http.Request{
		func(r *http.Request) *http.Request { return r },
		func(*http.Request) *http.Request { return nil },
	} {
		eachClient(t, func(t *testing.T, w *web) {
			w.layer.Policy = redirect.AnyHost(5)
			w.move("example.com/", 302, "https://a.example.com/")
			for _, next := range []http.RoundTripper{w.layer.Next, w.stock} {
				get := func() *http.Request {
					return Get(t.Context(), "https://example.com/", "X-Api-Key", " mine ", "Cookie", "a=b; c=d")
				}
				for _, add := range []func(*http.Request){addToken, addCookie} {
					w.layer.Next = hiding(next, add, show)
					w.wantRefused(t, get(), 302, "https://a.example.com/", redirect.ErrCredentialBelow)
				}
				w.layer.Next = hiding(next, func(r *http.Request) {
					Want(t, 200, "arrived")(next.RoundTrip(Get(r.Context(), "https://login.example.com/", "Authorization", "another request's")))
				}, show)
				w.follow(t, get())
			}
		})
	}
}

func TestAProxysCredentialBlocksNothing(t *testing.T) {
	w := newWeb(t, true, TLS)
	w.stock.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy", User: url.UserPassword("u", "p")})
	w.layer.Next = editing(w.stock, func(*http.Request) {})
	w.move("example.com/", 302, "http://example.com:81/")
	w.follow(t, Get(t.Context(), "http://example.com/"))
}

func TestACredentialFromARegisteredProtocolIsFound(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		shell := new(http.Transport)
		shell.RegisterProtocol("http", editing(w.layer.Next, addToken))
		w.layer.Next = shell
		w.move("example.com/", 302, "http://example.com:81/")
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://example.com:81/", redirect.ErrCredentialBelow)
	})
}
