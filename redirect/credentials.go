package redirect

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// sharesCredentials reports whether what was meant for from may go to to.
func sharesCredentials(from, to *url.URL) bool {
	a, b := origin.Of(from), origin.Of(to)
	return a == b || a.Host == b.Host && a.Scheme == "http" && b.Scheme == "https"
}

func (t *Transport) isCredential(name string) bool {
	return origin.IsCredential(name) || listed(t.SensitiveHeaders, name)
}

func listed(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(strings.TrimSpace(other), name) })
}

// stripAddress takes the credentials off a hop's URL and Host.
func stripAddress(hop *http.Request) {
	if hop.URL.User != nil {
		hop.URL = new(*hop.URL)
		hop.URL.User = nil
	}
	hop.Host = ""
}

// stripCredentials takes off hop, which is r's last request, whatever may not go where it goes.
func (t *Transport) stripCredentials(hop *http.Request, r route) {
	if r.moved {
		layer.DeleteHeaders(hop.Header, "Proxy-Authorization") // This hop may not pass the proxy.
	}
	// http.Client makes a Referer of the last URL, which may be signed. A fragment
	// may never go (RFC 9110, section 10.1.3).
	if referer := hop.Header.Get("Referer"); referer != r.first.Header.Get("Referer") {
		if r.leftHome {
			hop.Header.Del("Referer")
		} else if page, _, cut := strings.Cut(referer, "#"); cut {
			hop.Header.Set("Referer", page)
		}
	}
	if !r.leftHome {
		return
	}
	maps.DeleteFunc(hop.Header, func(name string, _ []string) bool { return t.isCredential(name) })
	stripAddress(hop)
}

// overridesHost reports whether a Jar takes hop for a request to another host than its URL's.
func overridesHost(hop *http.Request) bool { return hop.Host != "" && hop.Host != hop.URL.Host }
