package retry_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"sync/atomic"
	"testing"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// setting answers with status and these Set-Cookie lines, and the request's cookies as its body.
func setting(status int, lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Set-Cookie"] = lines
		w.WriteHeader(status)
		fmt.Fprint(w, r.Header.Get("Cookie"))
	}
}

func TestARetryCarriesTheCookiesThatAJarWouldSend(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		for _, c := range []struct{ had, set, want string }{
			{"a=1; session=old; z=2", "session=new; HttpOnly", "a=1; session=new; z=2"},
			{" a=1;session=old ", `session="n w"; Path=/api`, `a=1; session="n w"`},
			{"a=1", "b=2; Domain=example.com", "a=1; b=2"},
			{"a=1; session=old", "session=; Max-Age=0", "a=1"},
			{"session=old", "session=x; Expires=" + longAgo, ""},
			{"session=old", "session=new; Path=/other", "session=old"},
			{"session=old", "session=; Path=/other; Max-Age=0", "session=old"},
			{"session=old", "session=new; Domain=other.example", "session=old"},
			{"session=old", "session=new; Secure", "session=old"},
			{"session=old", "nonsense", "session=old"},
			{"", "balancer=failing", ""},
		} {
			next := InMemory(t, inTurn(new(atomic.Int32), setting(503, c.set), setting(503), setting(200)))
			get, _ := over(next, retry.Policy{MaxRetries: 2})
			req := Get(t.Context(), "http://www.example.com/api/x", "cookie", c.had)
			wantText(t, c.want)(get(req))
			Equal(t, "the caller's header", req.Header, http.Header{"cookie": {c.had}})
			next.CloseIdleConnections()
		}
	})
}

func TestTheJarGetsARetriedResponsesCookiesBeforeTheLastOnes(t *testing.T) {
	eachNext(t, func(t *testing.T, proto Protocol, r *retry.Transport) {
		server := Start(t, proto, inTurn(new(atomic.Int32),
			setting(200, "session=old"), setting(503, "session=new", "balancer=bad"), setting(200, "balancer=good"), setting(200)))
		client := &http.Client{Transport: r}
		client.Jar, _ = cookiejar.New(nil)
		Want(t, 200, "")(client.Get(server.URL))
		resp := Want(t, 200, "session=new; balancer=bad")(client.Get(server.URL))
		Equal(t, "Set-Cookie", resp.Header["Set-Cookie"], []string{"session=new", "balancer=bad", "balancer=good"})
		Want(t, 200, "session=new; balancer=good")(client.Get(server.URL))
	})
}

func TestDoJSONWithAJarSendsARotatedCookieOnce(t *testing.T) {
	server := Start(t, Plain, inTurn(new(atomic.Int32), setting(503, "session=new"), setting(200)))
	c := quickClient(t)
	c.HTTP.Jar, _ = cookiejar.New(nil)
	data, err := c.DoJSON(Get(t.Context(), server.URL, "Cookie", "session=old; a=1"), 0)
	wantText(t, "a=1; session=new")(string(data), err)
}

func TestABodyIsResumedOrFetchedAgainWithTheCookieThatItsHeadSet(t *testing.T) {
	bothWays(t, func(t *testing.T, over builder) {
		next := InMemory(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Set-Cookie", "session=new")
			switch {
			case r.Header.Get("Cookie") == "session=old":
				breaking("ETag", `"v1"`, nil)(w, r)
			case r.Header.Get("Range") == "":
				Say(alphabet)(w, r)
			default:
				slice("bytes 10-25/26", alphabet[10:], "ETag", `"v1"`)(w, r)
			}
		})
		defer next.CloseIdleConnections()
		get, _ := over(next, retry.Policy{MaxRetries: 1})
		wantText(t, alphabet)(get(Get(t.Context(), "http://a", "Cookie", "session=old")))
	})
}

func TestCookiesFromAnotherHostAreNotPassedOn(t *testing.T) {
	other := Start(t, Plain, setting(503, "session=planted"))
	home := Start(t, Plain, inTurn(new(atomic.Int32), http.RedirectHandler(other.URL, http.StatusFound).ServeHTTP, setting(200)))
	r := quick(t, RoundTripFunc((&http.Client{Transport: pool.New()}).Do))
	resp := Want(t, 200, "session=old")(r.RoundTrip(Get(t.Context(), home.URL, "Cookie", "session=old")))
	Equal(t, "Set-Cookie", resp.Header["Set-Cookie"], nil)
}

func TestACookieThatARetryCarriedStopsNoRedirect(t *testing.T) {
	other := Start(t, Plain, setting(200))
	home := Start(t, Plain, inTurn(new(atomic.Int32), setting(503, "session=new"), http.RedirectHandler(other.URL, http.StatusFound).ServeHTTP))
	transport := steady.New()
	defer transport.CloseIdleConnections()
	transport.Retry.BaseDelay, transport.Redirect.Policy = 0, redirect.AnyHost(1)
	Want(t, 200, "")(transport.Client().Do(Get(t.Context(), home.URL, "Cookie", "session=old")))
}
