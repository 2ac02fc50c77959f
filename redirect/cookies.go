package redirect

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/layer"
)

// holds reports whether pair is one of cookies.
func holds(cookies []*http.Cookie, pair string) bool {
	name, value, _ := strings.Cut(pair, "=")
	return slices.ContainsFunc(cookies, func(c *http.Cookie) bool { return c.Name == name && c.Value == strings.Trim(value, `"`) })
}

// cookieLog stands in for the Jar of a bare client, which a RoundTripper cannot see. A value never changes.
type cookieLog struct {
	home   []string // sent at home before any response in the chain had set them
	issued []issuedCookies
}

// issuedCookies are those that one response in the chain set.
type issuedCookies struct {
	by      *url.URL
	cookies []*http.Cookie
}

func (l cookieLog) with(r route, resp *http.Response) cookieLog {
	if !r.leftHome {
		l.home = append(slices.DeleteFunc(layer.Cookies(r.last.Header), l.wasIssued), l.home...)
	}
	if cookies := resp.Cookies(); len(cookies) > 0 {
		l.issued = append(slices.Clip(l.issued), issuedCookies{r.last.URL, cookies})
	}
	return l
}

func (l cookieLog) wasIssued(pair string) bool {
	return slices.ContainsFunc(l.issued, func(i issuedCookies) bool { return holds(i.cookies, pair) })
}

// allowedAway returns the cookies that hop, the client's request, may carry away from home:
// those that jar holds for its URL, or without a jar those that the chain set for it.
func (l cookieLog) allowedAway(hop *http.Request, jar http.CookieJar) (allowed []string) {
	if overridesHost(hop) {
		return nil // The Jar gave those of the home host.
	}
	pairs := layer.Cookies(hop.Header)
	if jar != nil {
		// By name, since another request may have renewed a cookie after the client read it.
		for _, c := range jar.Cookies(hop.URL) {
			if slices.ContainsFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, c.Name+"=") }) {
				allowed = append(allowed, layer.CookiePair(c))
			}
		}
		return allowed
	}
	replayed, _ := cookiejar.New(nil)
	for _, i := range l.issued {
		replayed.SetCookies(i.by, i.cookies)
	}
	belonging := replayed.Cookies(hop.URL)
	return slices.DeleteFunc(pairs, func(pair string) bool { return !holds(belonging, pair) || slices.Contains(l.home, pair) })
}
