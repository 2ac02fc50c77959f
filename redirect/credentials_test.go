package redirect_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

func addCredentials(r *http.Request) {
	r.Header.Set("Authorization", "secret")
	r.Header.Set("Cookie", "id=secret")
	r.Header["x-api-key"] = []string{"secret"}
	r.Header.Set("X-Tenant", "secret")
	r.Header.Set("X-Plain", "plain")
}

// secretsSeen counts the headers with a secret in each request so far.
func (w *web) secretsSeen(t *testing.T) (counts []int) {
	t.Helper()
	for _, v := range w.take() {
		Equal(t, "other headers go on", v.Header.Get("X-Plain"), "plain")
		counts = append(counts, strings.Count(fmt.Sprint(v.Header), "secret"))
	}
	return counts
}

func TestCredentialsStayAtHomeWhoeverAddsThem(t *testing.T) {
	for name, adder := range map[string]func(*web){
		"the caller": func(*web) {},
		"middleware": func(w *web) { w.above(addCredentials) },
		"CheckRedirect": func(w *web) {
			w.checkWith(func(hop *http.Request, _ []*http.Request) error { addCredentials(hop); return nil })
		},
	} {
		for route, want := range map[string][]int{
			"/1 http://EXAMPLE.com:80/2":                     {4, 4, 4},
			"https://example.com/1":                          {4, 4},
			"http://other/1 /2":                              {4, 0, 0},
			"http://other/1 http://example.com/2":            {4, 0, 0},
			"http://a.example.com/1 https://a.example.com/2": {4, 0, 0},
			"http://a.example.com/1":                         {4, 0},
			"http://example.com:81/1 http://example.com/2":   {4, 0, 0},
			"https://a.example.com/1 https://example.com/2":  {4, 0, 0},
		} {
			t.Run(name+" "+route, func(t *testing.T) {
				eachClient(t, func(t *testing.T, w *web) {
					w.layer.Policy, w.layer.SensitiveHeaders = redirect.AnyHost(5), []string{"X-TENANT"}
					adder(w)
					req := Get(t.Context(), "http://example.com/")
					at := req.URL
					for location := range strings.FieldsSeq(route) {
						w.move(at.Host+at.Path, 302, location)
						at, _ = at.Parse(location)
					}
					addCredentials(req)
					w.follow(t, req)
					Equal(t, "secrets at each hop", w.secretsSeen(t), want)
				})
			})
		}
	}
}

func TestUserinfoTheAutomaticRefererAndAHostOverrideStayAtHome(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy = redirect.AnyHost(5)
		w.move("inner/", 302, "//user:secret@other/")
		for _, referer := range []string{"", "http://chosen/"} {
			req := Get(t.Context(), "http://user:secret@example.com/?signature=secret", "Referer", referer)
			req.Host = "inner"
			w.follow(t, req)
			hop := w.take()[1]
			Equal(t, "hop", []string{hop.URL, hop.Header.Get("Authorization"), hop.Header.Get("Referer")}, []string{"other/", "", referer})
		}
	})
}

func TestProxyAuthorizationGoesOnOnlyToTheSameSchemeHostAndPort(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.move("example.com/", 302, "/b")
		w.move("example.com/b", 302, "https://example.com/c")
		w.move("example.com/c", 302, "/d")
		w.follow(t, Get(t.Context(), "http://example.com/", "proxy-authorization", "secret"))
		Equal(t, "header", w.seen("Proxy-Authorization"), []string{"secret", "secret", "", ""})
	})
}

func (w *web) withJar(cookies map[string]string) http.CookieJar {
	w.client.Jar, _ = cookiejar.New(nil)
	for host, line := range cookies {
		parsed, _ := http.ParseCookie(line)
		w.client.Jar.SetCookies(&url.URL{Scheme: "http", Host: host}, parsed)
	}
	w.checkWith(nil)
	w.layer.Policy = redirect.AnyHost(5)
	return w.client.Jar
}

func TestTheJarsCookiesGoWhereTheyBelongAndTheCallersStayAtHome(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.withJar(map[string]string{"a.example.com": "id=theirs"})
		w.move("example.com/", 302, "http://example.com:81/", "Set-Cookie", "login=ok")
		w.move("example.com:81/", 302, "http://a.example.com/")
		w.follow(t, Get(t.Context(), "http://example.com/", "Cookie", "id=secret"))
		older := map[bool]string{true: "id=theirs"}[w.checked] // A bare client cannot show its Jar.
		Equal(t, "cookies", w.seen("Cookie"), []string{"id=secret", "login=ok", older})
	})
}

func TestWithCheckRedirectTheJarIsToldApartExactly(t *testing.T) {
	w := newWeb(t, true, HTTP2)
	w.withJar(map[string]string{"example.com": "jar=1"})
	nonce := 0
	w.above(func(r *http.Request) {
		nonce++
		r.AddCookie(&http.Cookie{Name: "nonce", Value: fmt.Sprint(nonce)})
	})
	w.move("example.com/", 302, "http://other/")
	w.move("other/", 302, "http://example.com/back")
	w.follow(t, Get(t.Context(), "http://example.com/"))
	Equal(t, "cookies", w.seen("Cookie"), []string{"jar=1; nonce=1", "", "jar=1"})
}

func TestARefusedRedirectsCookieIsFiledUnderItsOwnHostOnly(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		jar := w.withJar(nil)
		w.layer.Policy = redirect.SameHost(5)
		w.move("example.com/", 302, "http://other/", "Set-Cookie", "login=ok")
		Want(t, 302, "302")(w.client.Get("http://example.com/"))
		count := func(host string) int { return len(jar.Cookies(&url.URL{Scheme: "http", Host: host})) }
		Equal(t, "cookies at home, and at the refused host", []int{count("example.com"), count("other")}, []int{1, 0})
	})
}

func TestAHostOverrideDoesNotCarryTheJarsCookiesAway(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		jar := w.withJar(nil)
		w.move("inner/", 302, "//other/", "Set-Cookie", "login=secret")
		w.move("other/", 302, "/b", "Set-Cookie", "planted=1")
		req := Get(t.Context(), "http://example.com/")
		req.Host = "inner"
		w.follow(t, req)
		Equal(t, "secrets sent", strings.Count(fmt.Sprint(w.seen("Cookie")), "secret"), 0)
		Equal(t, "cookies at home", fmt.Sprint(jar.Cookies(&url.URL{Scheme: "http", Host: "inner"})), "[login=secret]")
	})
}

func TestACookieThatTheRedirectSetsAgainStillStaysAtHome(t *testing.T) {
	for _, target := range []string{"http://a.example.com/", "http://example.com:81/"} {
		eachClient(t, func(t *testing.T, w *web) {
			w.layer.Policy = redirect.AnyHost(5)
			w.client.Transport = RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				r.Header.Set("Cookie", "session=secret") // In place, as careless middleware does it.
				return w.layer.RoundTrip(r)
			})
			w.move("example.com/", 302, target, "Set-Cookie", "session=secret; Max-Age=3600")
			w.follow(t, Get(t.Context(), "http://example.com/"))
			Equal(t, "cookies", w.seen("Cookie"), []string{"session=secret", ""})
		})
	}
}

func TestACookieThatMiddlewareLearnsOnTheWayGoesOnlyWhereItBelongs(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.layer.Policy = redirect.AnyHost(5)
		w.above(func(r *http.Request) {
			if r.Response != nil {
				r.AddCookie(r.Response.Cookies()[0])
			}
		})
		w.move("example.com/", 302, "http://other/", "Set-Cookie", "session=secret")
		w.follow(t, Get(t.Context(), "http://example.com/"))
		Equal(t, "cookies", w.seen("Cookie"), []string{"", ""})
	})
}

func TestTheCallersHeaderIsNotChangedWhenCheckRedirectSharesIt(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		w.checkWith(func(hop *http.Request, via []*http.Request) error { hop.Header = via[0].Header; return nil })
		w.move("example.com/", 302, "http://example.com:81/")
		req := Get(t.Context(), "http://example.com/", "Cookie", "session=secret")
		w.follow(t, req)
		Equal(t, "sent, and kept", append(w.seen("Cookie"), req.Header.Get("Cookie")), []string{"session=secret", "", "session=secret"})
	})
}

func TestACookieThatChangesOnEveryRequestStaysAtHome(t *testing.T) {
	for _, hasJar := range []bool{false, true} {
		eachClient(t, func(t *testing.T, w *web) {
			w.layer.Policy = redirect.AnyHost(5)
			if hasJar {
				w.withJar(nil)
			}
			w.client.Transport = editingInPlace(w.layer, func(r *http.Request) { r.AddCookie(&http.Cookie{Name: "signed", Value: r.URL.Host}) })
			w.move("example.com/", 302, "http://other/")
			w.follow(t, Get(t.Context(), "http://example.com/"))
			Equal(t, "cookies", w.seen("Cookie"), []string{"signed=example.com", ""})
		})
	}
}
