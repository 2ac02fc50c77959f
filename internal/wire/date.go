package wire

import (
	"net/http"
	"strings"
	"time"
)

// strayLayouts are not HTTP's, but are common and leave no doubt of the zone.
var strayLayouts = []string{
	"Mon, 2 Jan 2006 15:04:05 GMT",
	"Mon, 2 Jan 2006 15:04:05 -0700",
	"Mon, 2-Jan-2006 15:04:05 GMT",
	"Monday, 2 Jan 2006 15:04:05 GMT",
	"2 Jan 2006 15:04:05 GMT",
	time.RFC3339,
}

// ParseDate accepts the three forms of RFC 9110, section 5.6.7, and near misses, in
// any letter case and spacing.
func ParseDate(text string) (time.Time, bool) {
	if text == "" {
		return time.Time{}, false
	}
	text = strings.Replace(strings.ToUpper(strings.Join(strings.Fields(text), " ")), "UTC", "GMT", 1)
	t, err := http.ParseTime(text)
	for i := 0; err != nil && i < len(strayLayouts); i++ {
		t, err = time.Parse(strayLayouts[i], text)
	}
	return t, err == nil
}
