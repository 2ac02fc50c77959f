package retry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// A StatusError keeps this much of the body, if it comes this soon.
const (
	errorBodyBytes    = 4 << 10
	errorBodyPatience = time.Second
)

// Client retries whole calls, the reading of the body included. Any [Transport]
// below it stands down, and it has a budget of its own.
// It is safe for concurrent use. Set its fields before the first request.
type Client struct {
	HTTP *http.Client // nil means http.DefaultClient
	Policy

	ledger ledger
}

// NewClient returns a client with the default [Policy]. A nil hc means http.DefaultClient.
func NewClient(hc *http.Client) *Client {
	return &Client{HTTP: cmp.Or(hc, http.DefaultClient), Policy: defaultPolicy()}
}

// StatusError reports a final response whose status is not 2xx.
type StatusError struct {
	StatusCode int
	Header     http.Header
	Body       []byte // the first 4 KiB from DoJSON; not part of the message, as it may hold secrets
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("status %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
}

// DoJSON sends req, requires a 2xx status, and returns the body without parsing
// it. Another status is a [*StatusError]. A body that breaks is fetched again; one
// of more than maxBody bytes is [capped.ErrBodyTooLarge], and is not. A maxBody
// of 0 adds no cap to the client's own.
func (c *Client) DoJSON(req *http.Request, maxBody int64) ([]byte, error) {
	if req == nil {
		return nil, errors.New("retry: nil request")
	}
	if err := c.checkCall(req, maxBody); err != nil {
		body.Discard(req)
		return nil, err
	}
	call := jsonCall{sender: sender{policy: &c.Policy, ledger: &c.ledger, req: req}, client: cmp.Or(c.HTTP, http.DefaultClient), maxBody: maxBody}
	last, _ := call.send(call.try)
	if last.Err != nil || last.Response == nil {
		return call.data, last.Err
	}
	resp := last.Response
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 { // ShouldRetry wanted another, and got none.
		return call.read(resp)
	}
	start := layer.ReadPrefix(req.Context(), resp.Body, errorBodyBytes, errorBodyPatience)
	return nil, call.describe(&StatusError{StatusCode: resp.StatusCode, Header: resp.Header, Body: start})
}

// Stats returns the counts since the client was made.
func (c *Client) Stats() Stats { return c.ledger.stats() }

func (c *Client) checkCall(req *http.Request, maxBody int64) error {
	switch {
	case req.URL == nil:
		return layer.ErrNilURL
	case maxBody < 0:
		return fmt.Errorf("retry: maxBody is negative (%d); 0 means no cap", maxBody)
	}
	return c.check()
}

type jsonCall struct {
	sender
	client  *http.Client
	maxBody int64
	data    []byte
}

// try leaves no response in its outcome once c.data is the answer.
func (c *jsonCall) try(call *layer.Call) attempt.Outcome {
	out := call.Request
	if c.client.Jar != nil {
		out.Header = out.Header.Clone() // http.Client adds the cookies in place.
		if out.Header == nil {
			out.Header = http.Header{}
		}
	}
	client, redirected := *c.client, false
	client.CheckRedirect = func(hop *http.Request, via []*http.Request) error {
		redirected = true
		return layer.CheckOf(c.client)(hop, via)
	}
	resp, err := call.End(client.Do(out))
	if err != nil {
		err = origin.RedactError(err)
		return attempt.Outcome{Err: err, Again: c.judge(nil, err, redirected)}
	}
	if again := c.judge(resp, nil, redirected); again || resp.StatusCode/100 != 2 {
		return attempt.Outcome{Response: resp, Again: again}
	}
	defer resp.Body.Close()
	if c.data, err = c.read(resp); err != nil {
		return attempt.Outcome{Err: err, Again: !errors.Is(err, capped.ErrBodyTooLarge) && c.judge(nil, err, true)}
	}
	return attempt.Outcome{}
}

func (c *jsonCall) read(resp *http.Response) ([]byte, error) {
	if c.maxBody > 0 && resp.ContentLength > c.maxBody && c.req.Method != http.MethodHead {
		return nil, c.describe(fmt.Errorf("%w of %d bytes", capped.ErrBodyTooLarge, c.maxBody))
	}
	data, err := capped.ReadAll(resp.Body, c.maxBody)
	if err != nil {
		return nil, c.describe(err)
	}
	return data, nil
}

func (c *jsonCall) describe(err error) error {
	return fmt.Errorf("%s %s: %w", cmp.Or(c.req.Method, http.MethodGet), origin.RedactURL(c.req.URL), err)
}
