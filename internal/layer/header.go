package layer

import (
	"maps"
	"net/http"
	"strings"
)

// CloneHeader returns a copy of header that can be written to, even if header is nil.
func CloneHeader(header http.Header) http.Header {
	if header == nil {
		return http.Header{}
	}
	return header.Clone()
}

// DeleteHeaders removes the named fields in any letter case, since a caller may write to the map directly.
func DeleteHeaders(header http.Header, names ...string) {
	for _, name := range names {
		maps.DeleteFunc(header, func(key string, _ []string) bool { return strings.EqualFold(key, name) })
	}
}

// Cookies returns each "name=value" in header's Cookie fields. Unlike Request.Cookies, it drops none as invalid.
func Cookies(header http.Header) (pairs []string) {
	for name, lines := range header {
		if strings.EqualFold(name, "Cookie") {
			pairs = append(pairs, SplitCookies(lines)...)
		}
	}
	return pairs
}

// SplitCookies returns each "name=value" in the values of a Cookie field.
func SplitCookies(lines []string) (pairs []string) {
	for pair := range strings.SplitSeq(strings.Join(lines, ";"), ";") {
		if pair = strings.TrimSpace(pair); pair != "" {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

// CookiePair spells cookie as a request carries it.
func CookiePair(cookie *http.Cookie) string {
	return (&http.Cookie{Name: cookie.Name, Value: cookie.Value, Quoted: cookie.Quoted}).String()
}
