package redirect_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

func TestPoliciesAreComparableAndShowThemselves(t *testing.T) {
	Equal(t, "names", fmt.Sprint(redirect.Never(), redirect.New(nil).Policy, redirect.AnyHost(3), redirect.Policy{}), "Never SameHost(10) AnyHost(3) NotSet")
	Equal(t, "equal", []bool{redirect.New(nil).Policy == redirect.SameHost(10), redirect.SameHost(1) == redirect.AnyHost(1)}, []bool{true, false})
}

func TestNeverMakesTheRedirectTheResponse(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.move("example.com/", 302, "/b")
		w.wantRefused(t, Get(redirect.WithPolicy(t.Context(), redirect.Never()), "http://example.com/"), 302, "http://example.com/b", redirect.ErrPolicy)
		w.layer.Policy = redirect.Never()
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://example.com/b", redirect.ErrPolicy)
		w.move("example.com/", 302, "http://[::1")
		Want(t, 302, "302")(w.client.Get("http://example.com/"))
	})
}

func TestSameHostFollowsToAnyPortAndSchemeButNoOtherHost(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy = redirect.Policy{}
		for _, target := range []string{"/b", "http://example.com:81/", "https://example.com/b", "HTTP://EXAMPLE.com/b"} {
			w.move("example.com/", 301, target)
			WantIs(t, redirect.Refusal(w.follow(t, Get(t.Context(), "http://example.com/"))), nil)
		}
		for _, target := range []string{"http://a.example.com/", "http://example.com.example/", "http://example.com@other/"} {
			w.move("example.com/", 301, target)
			w.wantRefused(t, Get(t.Context(), "http://example.com/"), 301, target, redirect.ErrPolicy)
		}
	})
}

func TestAnyHostNeverGoesFromHTTPSToHTTPOrToAnotherScheme(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy = redirect.AnyHost(5)
		w.move("example.com/", 302, "https://a.example.com/")
		w.follow(t, Get(t.Context(), "http://example.com/"))
		for _, target := range []string{"http://a.example.com/b", "file:///etc/passwd"} {
			w.move("a.example.com/", 307, target)
			w.wantRefused(t, Get(t.Context(), "https://a.example.com/"), 307, target, redirect.ErrInsecure)
			Want(t, 307, "307")(w.client.Get("http://example.com/")) // It is judged against the previous hop.
		}
	})
}

func TestOneHopPastTheLimitIsErrTooMany(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		limit := 10
		if !w.checked {
			limit, w.layer.Policy = 3, redirect.SameHost(3) // A bare client's own limit is lower than ours.
		}
		for i := range limit + 1 {
			w.move(fmt.Sprint("example.com/", i), 302, fmt.Sprint("/", i+1))
		}
		w.follow(t, Get(t.Context(), "http://example.com/1"))
		w.take()
		_, err := w.client.Get("http://example.com/0")
		WantIs(t, err, redirect.ErrTooMany)
		Equal(t, "requests", len(w.take()), limit+1)
		w.layer.Policy = redirect.AnyHost(-1)
		_, err = w.client.Get("http://example.com/0")
		WantError(t, err, "AnyHost(-1) is negative")
	})
}

func TestMethodsAndBodiesOnEachStatus(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		for _, status := range []int{301, 302, 303, 307, 308} {
			for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
				want := method + " data text/x"
				if status == 303 || method == "POST" && status < 303 {
					want = "GET  "
				}
				w.move("example.com/", status, "/b")
				w.move("example.com/b", 307, "/c") // The next hop must remember the outcome.
				w.follow(t, NewRequest(t.Context(), method, "http://example.com/", strings.NewReader("data"), "Content-Type", "text/x"))
				for _, v := range w.take()[1:] {
					Equal(t, fmt.Sprint(method, status), v.Method+" "+v.Body+" "+v.Header.Get("Content-Type"), want)
				}
			}
			Want(t, 200, "")(w.client.Head("http://example.com/"))
			Equal(t, "after HEAD", w.take()[2].Method, "HEAD")
		}
	})
}

func TestAHopThatNeedsAStreamedBodyAgainIsRefused(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		streamed := func() *http.Request {
			return NewRequest(t.Context(), "PUT", "http://example.com/", &Body{Reader: strings.NewReader("data")})
		}
		for _, status := range []int{301, 302, 307, 308} {
			w.move("example.com/", status, "/b")
			w.wantRefused(t, streamed(), status, "http://example.com/b", redirect.ErrStreamedBody)
		}
		w.move("example.com/", 303, "/b")
		w.follow(t, streamed())
		w.move("example.com/b", 307, "/c") // http.Client itself stops here.
		WantIs(t, redirect.Refusal(Want(t, 307, "307")(w.client.Do(streamed()))), redirect.ErrStreamedBody)
	})
}

func TestTheCallersCheckRedirectRunsAfterOursAndSeesTheRealMethod(t *testing.T) {
	w := newWeb(t, true, HTTP2)
	var saw []string
	w.checkWith(func(hop *http.Request, _ []*http.Request) error {
		saw = append(saw, hop.Method+" "+hop.URL.Path)
		if hop.URL.Path == "/stop" {
			return http.ErrUseLastResponse
		}
		return nil
	})
	w.move("example.com/", 302, "/b")
	for _, last := range []string{"/stop", "http://other/"} {
		w.move("example.com/b", 301, last)
		resp := Want(t, 301, "301")(w.client.Do(NewRequest(t.Context(), "DELETE", "http://example.com/", nil)))
		Equal(t, "Location", resp.Header["Location"], []string{last})
	}
	Equal(t, "hops", saw, []string{"DELETE /b", "DELETE /stop", "DELETE /b"})
}

func TestARedirectWithoutLocationIsTheResponse(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		for _, status := range []int{301, 308} {
			w.move("example.com/", status, "")
			WantIs(t, redirect.Refusal(Want(t, status, fmt.Sprint(status))(w.client.Get("http://example.com/"))), http.ErrNoLocation)
		}
	})
}

func TestASloppyLocationIsEscapedOnceAndFollowed(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		for location, want := range map[string]string{
			"/a b?c d": "/a%20b?c%20d", "/é?é=%C3%A9": "/%C3%A9?%C3%A9=%C3%A9", "/a%2Fb c": "/a%2Fb%20c", "/100% off#x y": "/100%25%20off",
		} {
			w.move("example.com/", 302, location)
			w.follow(t, Get(t.Context(), "http://example.com/"))
			Equal(t, location, w.take()[1].URL, "example.com"+want)
		}
	})
}

func TestABareClientKeeps64KiBOfARefusedRedirectsBody(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		for _, size := range []int{3000, 64 << 10, 64<<10 + 1} {
			w.routes["example.com/"] = func(out http.ResponseWriter, _ *http.Request) {
				out.Header().Set("Location", "http://other/")
				out.WriteHeader(302)
				_, _ = io.CopyN(out, Endless('x'), int64(size))
			}
			text, err := Text(w.client.Get("http://example.com/"))
			if cut := !w.checked && size > 64<<10; cut {
				WantError(t, err, "not kept")
				size--
			} else {
				WantIs(t, err, nil)
			}
			Equal(t, "bytes", len(text), size)
		}
	})
}

func TestARedirectWhoseOwnBodyStallsIsFollowedAtOnce(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		w := newWeb(t, true, HTTP2)
		w.routes["example.com/"] = func(out http.ResponseWriter, r *http.Request) {
			out.Header().Set("Location", "/b")
			out.WriteHeader(302)
			Hang(out, r)
		}
		w.follow(t, Get(t.Context(), scheme+"://example.com/"))
		_, err := w.client.Do(Get(redirect.WithPolicy(t.Context(), redirect.SameHost(0)), scheme+"://example.com/"))
		WantIs(t, err, redirect.ErrTooMany)
	}
}

func TestAHopWithoutTheChainsStateIsRefused(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.client.Transport = RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := w.layer.RoundTrip(r)
			if err == nil {
				resp.Request = r
			}
			return resp, err
		})
		w.move("example.com/", 302, "/b")
		Equal(t, "status", Open(t)(w.client.Get("http://example.com/")).StatusCode, 302)
		Equal(t, "requests", len(w.take()), 1)
	})
}

func TestStackedLayersKeepTheirOwnStateAndTheStrictestWins(t *testing.T) {
	for _, strictIsOuter := range []bool{true, false} {
		eachClient(t, func(t *testing.T, w *web) {
			inner := w.layer
			w.layer = &redirect.Transport{Next: inner, Logger: inner.Logger}
			w.client.Transport = w.layer
			w.checkWith(nil)
			map[bool]*redirect.Transport{true: inner, false: w.layer}[strictIsOuter].Policy = redirect.AnyHost(10)
			w.move("example.com/", 302, "/b")
			w.move("example.com/b", 302, "/c")
			w.follow(t, Get(t.Context(), "http://example.com/"))
			w.move("example.com/", 302, "http://other/")
			w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://other/", redirect.ErrPolicy)
		})
	}
}

func TestAGETThatTheCallerMeantIsNotTurnedBackIntoAnEarlierMethod(t *testing.T) {
	intoGET := func(r *http.Request) *http.Request {
		r.Method, r.Body, r.GetBody, r.ContentLength = "GET", nil, nil, 0
		return r
	}
	eachClient(t, func(t *testing.T, w *web) {
		for _, status := range []int{302, 307} {
			w.move("example.com/", status, "/b")
			resp := w.follow(t, NewRequest(t.Context(), "PUT", "http://example.com/", strings.NewReader("data")))
			w.follow(t, intoGET(resp.Request.Clone(t.Context())))
			Equal(t, "a copy of the final request", w.take()[2].Method, "GET")
		}
		w.checkWith(func(hop *http.Request, _ []*http.Request) error { intoGET(hop); return nil })
		w.follow(t, Post(t.Context(), "http://example.com/", "data"))
		Equal(t, "after CheckRedirect", w.take()[1].Method, "GET")
	})
}

func TestAHopThatTheCallersCheckRedirectSendsElsewhereIsJudgedAgain(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.checkWith(func(hop *http.Request, _ []*http.Request) error { hop.URL.Host = "other"; return nil })
		w.move("example.com/", 302, "/b")
		w.wantRefused(t, Get(t.Context(), "http://example.com/"), 302, "http://example.com/b", redirect.ErrPolicy)
	})
}

func TestMiddlewareAboveMayRewriteTheHost(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.above(func(r *http.Request) { r.URL.Host, r.Host = "example.com", "" })
		w.move("example.com/", 302, "/b")
		w.follow(t, Get(t.Context(), "http://service/"))
	})
}

func TestAHopInheritsTheFragmentButItsRefererDoesNot(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.move("example.com/", 302, "/b")
		Equal(t, "fragment", w.follow(t, Get(t.Context(), "http://example.com/#part")).Request.URL.Fragment, "part")
		Equal(t, "Referer", w.seen("Referer"), []string{"", "http://example.com/"})
	})
}
