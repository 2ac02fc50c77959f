package redirect

import (
	"maps"
	"net/http"
	"slices"
	"strings"
)

// credentialHeaders stay at home. Cookie, Referer and Proxy-Authorization have rules of their own.
var credentialHeaders = []string{"Authorization", "Www-Authenticate", "Cookie2", "Proxy-Authenticate"}

func listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(strings.TrimSpace(other), name) })
}

// removeHeaders matches in any letter case, since a caller may write to the map directly.
func removeHeaders(header http.Header, names ...string) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return listed(names, name) })
}

// stripAddress takes the credentials off a hop's URL and Host.
func stripAddress(hop *http.Request) {
	if hop.URL.User != nil {
		hop.URL = new(*hop.URL)
		hop.URL.User = nil
	}
	hop.Host = ""
}

// stripCredentials takes off hop, which is c's last request, whatever may not go where it goes.
func (t *Transport) stripCredentials(hop *http.Request, c chain, fromJar func(cookie string) bool) {
	if c.moved {
		removeHeaders(hop.Header, "Proxy-Authorization") // This hop may not pass the proxy.
	}
	if !c.left {
		return
	}
	cookies := slices.DeleteFunc(cookiesIn(hop.Header), func(cookie string) bool { return !fromJar(cookie) })
	if removeHeaders(hop.Header, "Cookie"); len(cookies) > 0 && !overridesHost(hop) {
		hop.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	if hop.Header.Get("Referer") != c.first.Header.Get("Referer") {
		hop.Header.Del("Referer") // http.Client made it from a URL that may be signed.
	}
	removeHeaders(hop.Header, credentialHeaders...)
	removeHeaders(hop.Header, t.SensitiveHeaders...)
	stripAddress(hop)
}

// overridesHost reports whether a Jar takes hop for a request to another host than its URL's.
func overridesHost(hop *http.Request) bool { return hop.Host != "" && hop.Host != hop.URL.Host }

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

func asSent(cookie *http.Cookie) string {
	return (&http.Cookie{Name: cookie.Name, Value: cookie.Value, Quoted: cookie.Quoted}).String()
}

// cookieLog tells the cookies of a Jar, which may go to any host that they
// belong to, from those that a caller or middleware meant for home. A
// RoundTripper cannot see the Jar, so it goes by what it has seen. A value never changes.
type cookieLog struct {
	home   map[string]bool // sent before the chain left home
	issued map[string]bool // set by a response in the chain
}

func (l cookieLog) with(c chain, resp *http.Response) cookieLog {
	if !c.left {
		l.home = union(l.home, cookiesIn(c.last.Header))
	}
	var issued []string
	for _, cookie := range resp.Cookies() {
		issued = append(issued, asSent(cookie))
	}
	l.issued = union(l.issued, issued)
	return l
}

func union(set map[string]bool, more []string) map[string]bool {
	if len(more) == 0 {
		return set
	}
	all := make(map[string]bool, len(set)+len(more))
	maps.Copy(all, set)
	for _, item := range more {
		all[item] = true
	}
	return all
}

// jarTest returns the test of whether a cookie on hop is a Jar's. Where it cannot tell, it says no.
func (l cookieLog) jarTest(hop *http.Request) func(cookie string) bool {
	checked, wasChecked := approvalOf(hop)
	return func(cookie string) bool {
		if wasChecked && checked.jar != nil {
			if slices.ContainsFunc(checked.jar.Cookies(hop.URL), func(held *http.Cookie) bool { return asSent(held) == cookie }) {
				return true
			}
		}
		// CheckRedirect emptied the client's own request, so what is in it now came from its Jar.
		if wasChecked && !slices.Contains(cookiesIn(checked.hop.Header), cookie) {
			return false
		}
		return !l.home[cookie] || l.issued[cookie]
	}
}
