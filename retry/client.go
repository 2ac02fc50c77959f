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
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// A StatusError keeps this much of the body, if it comes this soon.
const (
	errorBodyBytes   = 4 << 10
	errorBodyTimeout = time.Second
)

// Client retries whole calls, the reading of the body included. Any [Transport]
// below it makes no retries or hedges, and it has a budget of its own.
// It is safe for concurrent use. Set its fields before the first request.
type Client struct {
	HTTP *http.Client // nil means http.DefaultClient
	Policy

	shared sharedState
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
	call := jsonCall{sender: c.sender(&c.shared, req), maxBody: maxBody}
	call.client = cmp.Or(c.HTTP, http.DefaultClient)
	resp, err := call.end(call.send(call.finish))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch {
	case call.done:
		return call.data, nil
	case isSuccess(resp): // ShouldRetry wanted another, and got none.
		return call.read(resp)
	}
	start := layer.ReadPrefix(req.Context(), resp.Body, errorBodyBytes, errorBodyTimeout)
	return nil, call.describe(&StatusError{StatusCode: resp.StatusCode, Header: resp.Header, Body: start})
}

// Stats returns the counts since the client was made.
func (c *Client) Stats() Stats { return c.shared.stats() }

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
	maxBody int64

	data          []byte
	done          bool // data is the answer
	noCloseNotify bool // a body has ended with fault.ErrNoCloseNotify
}

func isSuccess(resp *http.Response) bool { return resp.StatusCode/100 == 2 }

// finish reads the body of a success, as part of its attempt.
func (c *jsonCall) finish(head attempt.Outcome) attempt.Outcome {
	if !isGood(head) || !isSuccess(head.Response) {
		return head
	}
	data, err := c.read(head.Response)
	_ = head.Response.Body.Close()
	if err == nil {
		head.Response.Body = http.NoBody
		c.data, c.done = data, true
		return head
	}
	// One missing close_notify may be a cut. A second is how this server ends its bodies.
	noCloseNotify := errors.Is(err, fault.ErrNoCloseNotify)
	if errors.Is(err, capped.ErrBodyTooLarge) || noCloseNotify && c.noCloseNotify {
		return attempt.Outcome{Err: err, Entry: head.Entry}
	}
	c.noCloseNotify = c.noCloseNotify || noCloseNotify
	return c.evaluateBodyError(head.Entry, err)
}

func (c *jsonCall) read(resp *http.Response) ([]byte, error) {
	if c.req.Method == http.MethodHead {
		resp.ContentLength = 0 // It is the length that a GET would have.
	}
	data, err := layer.ReadAll(resp.Body, resp.ContentLength, c.maxBody)
	if err != nil {
		return nil, c.describe(err)
	}
	return data, nil
}

func (c *jsonCall) describe(err error) error {
	return fmt.Errorf("%s %s: %w", cmp.Or(c.req.Method, http.MethodGet), origin.RedactURL(c.req.URL), err)
}
