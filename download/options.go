package download

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/redirect"
)

// maxConnections keeps the buffers of one download within 16 MiB.
const maxConnections = 64

// Options tune one download. The zero value makes one attempt, and verifies only
// that the body is as long as the server said.
type Options struct {
	// Client makes the requests. Nil means a private one, which is closed afterwards.
	// A retry.Transport in it makes one attempt for each of ours, so that they do not multiply.
	Client *http.Client
	// Header is sent with every request. It may not hold Range or If-Range, and
	// Accept-Encoding is always "identity".
	Header http.Header
	// Timeout limits the whole call; 0 means none.
	Timeout time.Duration
	// Redirects replaces a steady Client's default policy, and can only narrow one that
	// the client's owner set; redirect.WithPolicy then has no effect. Not set means the
	// policy from redirect.WithPolicy, or AnyHost(10).
	Redirects redirect.Policy
	// MaxRetries counts the attempts after the first, for each range alone.
	MaxRetries int
	// BaseDelay is the first pause, which doubles up to MaxDelay, without jitter.
	// 0 means 1 s and 30 s. Retry-After is honoured up to MaxDelay.
	BaseDelay, MaxDelay time.Duration
	// Size is the file's size in bytes; 0 means not known.
	Size int64
	// SHA256 is the file's digest: 64 hex digits in either case, alone, after "sha256:",
	// or in a line that sha256sum printed. "" means not known.
	SHA256 string
	// StallTimeout fails an attempt that gets no byte for this long.
	// 0 means 60 s, and a negative value never.
	StallTimeout time.Duration
	// Connections is how many ranges are fetched side by side, at most 64; 0 means 1.
	// One is used where the server has no ranges or no strong validator, or refuses another.
	Connections int
	// KeepPartial keeps the start of the file after a failure, so that a later
	// call, in any process, continues where this one stopped.
	KeepPartial bool
	// Progress gets the bytes so far and the total, which is -1 while unknown. Calls
	// do not overlap, and done only rises unless the download has to start again.
	Progress func(done, total int64)
}

// normalize refuses senseless options, and fills in the defaults.
func (o Options) normalize() (Options, error) {
	o.BaseDelay, o.MaxDelay = cmp.Or(o.BaseDelay, time.Second), cmp.Or(o.MaxDelay, 30*time.Second)
	o.StallTimeout, o.Connections = cmp.Or(o.StallTimeout, time.Minute), cmp.Or(o.Connections, 1)
	given := o.SHA256
	o.SHA256 = digitsOf(given)
	digest, err := hex.DecodeString(o.SHA256)
	switch {
	case given != "" && (err != nil || len(digest) != sha256.Size):
		return o, errors.New("SHA256 is not 64 hex digits")
	case o.Size < 0:
		return o, fmt.Errorf("a Size of %d is negative; 0 means not known", o.Size)
	case o.Timeout < 0:
		return o, fmt.Errorf("a Timeout of %v is negative; 0 means none", o.Timeout)
	case o.Connections < 0 || o.Connections > maxConnections:
		return o, fmt.Errorf("%d Connections is not between 0 and %d", o.Connections, maxConnections)
	}
	header := http.Header{}
	for name, values := range o.Header {
		name = http.CanonicalHeaderKey(name)
		if name == "Range" || name == "If-Range" {
			return o, fmt.Errorf("the Header may not hold %s: a download is of the whole file", name)
		}
		header[name] = append(header[name], values...)
	}
	header.Set("Accept-Encoding", "identity")
	o.Header = header
	return o, new(o.schedule()).Check()
}

// digitsOf takes the digest out of "sha256:<hex>", "SHA256 (name) = <hex>" or "<hex>  name".
func digitsOf(line string) string {
	line = strings.ToLower(strings.TrimSpace(line))
	line = strings.TrimPrefix(line, `\`) // So sha256sum marks a name that it escaped.
	switch {
	case strings.Contains(line, "\n"):
		return "" // The sums of several files.
	case strings.HasPrefix(line, "sha256"), strings.HasPrefix(line, "sha-256"), strings.HasPrefix(line, "sha2-256"):
		return strings.TrimSpace(line[strings.LastIndexAny(line, ":=")+1:])
	}
	if end := strings.IndexAny(line, " \t"); end >= 0 {
		return line[:end]
	}
	return line
}

func (o Options) schedule() attempt.Schedule {
	return attempt.Schedule{MaxRetries: o.MaxRetries, BaseDelay: o.BaseDelay, MaxDelay: o.MaxDelay, ClampRetryAfter: true}
}
