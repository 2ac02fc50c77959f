// Package origin names the scheme, host and port that a URL points at, in one
// spelling, so that every layer agrees on when two URLs share a server.
package origin

import (
	"net"
	"net/netip"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Origin is comparable, and holds no credential, path or query.
type Origin struct{ Scheme, Host, Port string }

// Of returns u's origin: a name in lower-case ASCII, an IPv6 address in its
// shortest form, the port filled in. A trailing dot stays, since it changes how a name is resolved.
// The result may share memory with u; see [Origin.Clone].
func Of(u *url.URL) Origin {
	return Origin{Scheme: u.Scheme, Host: canonicalHost(u), Port: port(u)}
}

// Address returns the host and port to dial for u. The host keeps its letter
// case, which a custom dialer may give a meaning.
func Address(u *url.URL) string { return net.JoinHostPort(asciiHost(u), port(u)) }

// Clone returns a copy that does not keep the URL's text alive.
func (o Origin) Clone() Origin {
	return Origin{strings.Clone(o.Scheme), strings.Clone(o.Host), strings.Clone(o.Port)}
}

// String gives "scheme://host:port".
func (o Origin) String() string { return o.Scheme + "://" + net.JoinHostPort(o.Host, o.Port) }

func canonicalHost(u *url.URL) string {
	host := asciiHost(u)
	if strings.Contains(host, ":") {
		if addr, err := netip.ParseAddr(host); err == nil {
			return addr.String() // A zone keeps its letter case: it names an interface.
		}
	}
	return strings.ToLower(host)
}

func asciiHost(u *url.URL) string {
	host := u.Hostname()
	for i := range len(host) {
		if host[i] >= utf8.RuneSelf {
			if ascii, err := idna.Lookup.ToASCII(host); err == nil {
				return ascii
			}
			break
		}
	}
	return host
}

func port(u *url.URL) string {
	p := u.Port()
	for len(p) > 1 && p[0] == '0' {
		p = p[1:]
	}
	if p != "" {
		return p
	}
	switch u.Scheme {
	case "http":
		return "80"
	case "https":
		return "443"
	case "socks5", "socks5h":
		return "1080"
	}
	return ""
}
