package redirect

import (
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/layer"
)

// cookiesIn returns each "name=value" in header.
func cookiesIn(header http.Header) (cookies []string) {
	for name, lines := range header {
		if !strings.EqualFold(name, "Cookie") {
			continue
		}
		for _, line := range lines {
			for cookie := range strings.SplitSeq(line, ";") {
				if cookie = strings.TrimSpace(cookie); cookie != "" {
					cookies = append(cookies, cookie)
				}
			}
		}
	}
	return cookies
}

// holds reports whether one of cookies is sent as pair.
func holds(cookies []*http.Cookie, pair string) bool {
	return slices.ContainsFunc(cookies, func(c *http.Cookie) bool {
		return (&http.Cookie{Name: c.Name, Value: c.Value, Quoted: c.Quoted}).String() == pair
	})
}

// cookieLog tells the cookies of a Jar, which may go to any host that they
// belong to, from those that a caller or middleware meant for home. A
// RoundTripper cannot see the Jar, so it goes by what it has seen. A value never changes.
type cookieLog struct {
	home   []string // sent at home before any response in the chain had set them
	issued []issue
}

// issue is the cookies that one response in the chain set.
type issue struct {
	by      *url.URL
	cookies []*http.Cookie
}

func (l cookieLog) with(c chain, resp *http.Response) cookieLog {
	if !c.left {
		l.home = append(slices.DeleteFunc(cookiesIn(c.last.Header), l.wasIssued), l.home...)
	}
	if cookies := resp.Cookies(); len(cookies) > 0 {
		l.issued = append(slices.Clip(l.issued), issue{c.last.URL, cookies})
	}
	return l
}

func (l cookieLog) wasIssued(pair string) bool {
	return slices.ContainsFunc(l.issued, func(i issue) bool { return holds(i.cookies, pair) })
}

// fromJar returns the cookies on hop, the client's request, that a Jar holds for its URL.
func (l cookieLog) fromJar(hop *http.Request) []string {
	if overridesHost(hop) {
		return nil // The Jar gave those of the home host.
	}
	checked, wasChecked := layer.Note[approval](hop.Response)
	var held []*http.Cookie
	if checked.jar != nil {
		held = checked.jar.Cookies(hop.URL)
	}
	replayed, _ := cookiejar.New(nil)
	for _, i := range l.issued {
		replayed.SetCookies(i.by, i.cookies)
	}
	belonging := replayed.Cookies(hop.URL)
	return slices.DeleteFunc(cookiesIn(hop.Header), func(pair string) bool {
		// CheckRedirect emptied the client's own request, so middleware added what is not in it.
		added := wasChecked && !slices.Contains(cookiesIn(checked.hop.Header), pair)
		astray := l.wasIssued(pair) && !holds(belonging, pair)
		return !holds(held, pair) && (added || astray || slices.Contains(l.home, pair))
	})
}
