package retry

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/layer"
)

// cookieLog is the Set-Cookie lines of a request's responses so far, the oldest first.
// An http.Client sees only the last response, so the loop passes on those of the others.
type cookieLog []string

// merge puts the earlier responses' cookies before res's own, and adds those to the log.
func (l *cookieLog) merge(req *http.Request, res result) {
	lines := res.resp.Header["Set-Cookie"]
	if len(*l) > 0 {
		lines = slices.Concat(*l, lines)
		res.resp.Header["Set-Cookie"] = lines
	}
	if last := res.resp.Request; !res.redirected || last != nil && last.URL != nil && last.URL.Host == req.URL.Host {
		*l = lines
	}
}

// apply updates the Cookie of req, whose Header is its own. A request without one gets
// none: a load balancer's cookie would pin it to the server that failed. If a Jar adds
// the new cookies, only those that they replace are taken out.
func (l cookieLog) apply(req *http.Request, hasJar bool) {
	if len(l) == 0 {
		return
	}
	pairs := layer.Cookies(req.Header)
	if len(pairs) == 0 {
		return
	}
	layer.DeleteHeaders(req.Header, "Cookie")
	target := *req.URL
	if req.Host != "" {
		target.Host = req.Host // As in http.Client.
	}
	for _, line := range l {
		cookie, err := http.ParseSetCookie(line)
		if err != nil {
			continue
		}
		live := jarSends(&target, cookie)
		cookie.MaxAge, cookie.Expires = 0, time.Time{}
		if !jarSends(&target, cookie) {
			continue // It is for another path, domain or scheme.
		}
		var fresh []string
		if live && !hasJar {
			fresh = []string{layer.CookiePair(cookie)}
		}
		pairs = replaceCookie(pairs, cookie.Name, fresh)
	}
	if len(pairs) > 0 {
		req.Header.Set("Cookie", strings.Join(pairs, "; "))
	}
}

// replaceCookie puts fresh in the place of the first cookie with this name, or else at the end.
func replaceCookie(pairs []string, name string, fresh []string) []string {
	for i, pair := range pairs {
		if old, _, _ := strings.Cut(pair, "="); strings.TrimSpace(old) == name {
			return slices.Replace(pairs, i, i+1, fresh...)
		}
	}
	return append(pairs, fresh...)
}

// jarSends reports whether a Jar that got cookie from u would send it back there.
func jarSends(u *url.URL, cookie *http.Cookie) bool {
	jar, _ := cookiejar.New(nil) // It cannot fail.
	jar.SetCookies(u, []*http.Cookie{cookie})
	return len(jar.Cookies(u)) > 0
}
