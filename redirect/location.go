package redirect

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/steady/steady/internal/origin"
)

var errMalformedLocation = errors.New("redirect: malformed Location") // It is not quoted: it may be signed.

// Location returns where resp points, resolved against its request. Use it
// instead of resp.Location: a refused redirect that came through a client
// without [Transport.CheckRedirect] has an empty first Location value.
// It returns [http.ErrNoLocation] if there is no target.
func Location(resp *http.Response) (*url.URL, error) {
	if resp == nil {
		return nil, http.ErrNoLocation
	}
	for _, text := range resp.Header["Location"] {
		if text == "" {
			continue
		}
		target, err := url.Parse(escape(text))
		if err != nil {
			return nil, errMalformedLocation
		}
		if resp.Request != nil && resp.Request.URL != nil {
			target = withFragment(resp.Request.URL.ResolveReference(target), resp.Request.URL)
		}
		return target, nil
	}
	return nil, http.ErrNoLocation
}

// withFragment lets a target without a fragment inherit one (RFC 9110, section 10.2.2).
func withFragment(target, from *url.URL) *url.URL {
	if target.Fragment == "" && from.Fragment != "" {
		target = new(*target)
		target.Fragment, target.RawFragment = from.Fragment, from.RawFragment
	}
	return target
}

func hideLocation(header http.Header) {
	header["Location"] = append([]string{""}, header["Location"]...)
}

// normalizeLocation respells a Location that http.Client would misread, and returns its target.
func normalizeLocation(resp *http.Response, from *url.URL) (*url.URL, error) {
	values := resp.Header["Location"]
	text := escape(values[0])
	target, err := url.Parse(text)
	if err != nil {
		return nil, err
	}
	// The client drops credentials if the same host is only spelled another way.
	if host, home := target.Hostname(), from.Hostname(); host != home && origin.Of(target).Host == origin.Of(from).Host {
		target.Host = strings.Replace(target.Host, host, home, 1)
		text = target.String()
	}
	if text != values[0] {
		resp.Header["Location"] = append([]string{text}, values[1:]...)
	}
	return from.ResolveReference(target), nil
}

// escape percent-encodes the bytes that cannot stand in a URL, and leaves
// what is encoded already as it is.
func escape(text string) string {
	var out []byte
	for i := range len(text) {
		c := text[i]
		if c <= ' ' || c >= 0x7f || c == '%' && !isHexPair(text[i+1:]) {
			if out == nil {
				out = []byte(text[:i])
			}
			out = fmt.Appendf(out, "%%%02X", c)
		} else if out != nil {
			out = append(out, c)
		}
	}
	if out == nil {
		return text
	}
	return string(out)
}

func isHexPair(s string) bool {
	return len(s) >= 2 && strings.Trim(s[:2], "0123456789abcdefABCDEF") == ""
}
