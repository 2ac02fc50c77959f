// Package capped limits the size of response bodies.
//
// The cap is on the bytes that the caller reads, after any decompression. A body
// that passes it ends in [ErrBodyTooLarge], never in a silent cut.
package capped

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
)

const defaultMaxBody = 64 << 20

// ErrBodyTooLarge is matched by the error from reading a body that is longer than its cap.
var ErrBodyTooLarge = errors.New("response body exceeds cap")

// Transport caps the bodies of the responses from Next. It leaves streams alone,
// unless [WithLimit] says otherwise: upgraded connections, tunnels, and
// text/event-stream responses to requests that asked for them.
type Transport struct {
	Next    http.RoundTripper // nil means http.DefaultTransport
	MaxBody int64             // 0 means no cap
}

// New returns a transport with a cap of 64 MiB.
func New(next http.RoundTripper) *Transport { return &Transport{Next: next, MaxBody: defaultMaxBody} }

// WithLimit sets the cap for requests and downloads made with the returned
// context, streams included. A maxBody of 0 lifts the cap.
func WithLimit(ctx context.Context, maxBody int64) context.Context {
	return layer.WithOptions(ctx, func(o *layer.Options) { o.BodyLimit, o.HasBodyLimit = maxBody, true })
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	options := layer.OptionsOf(req.Context())
	limit, explicit := options.BodyLimit, options.HasBodyLimit
	if !explicit {
		limit = t.MaxBody
	}
	if limit < 0 {
		return layer.Refuse(req, negativeLimit(limit))
	}
	if layer.SettingsOf(req).Uncapped {
		limit = 0
	}
	resp, err := layer.OrDefault(t.Next).RoundTrip(req)
	if err := layer.CheckResponse(req, resp, err); err != nil {
		return nil, err
	}
	if length, ok := body.BufferedLen(resp.Body); limit == 0 || ok && int64(length) <= limit || !explicit && isStream(req, resp) {
		return resp, nil
	}
	layer.WrapBody(resp, &limitedBody{
		inner: resp.Body, limit: limit, left: limit,
		announced: resp.ContentLength > limit && req.Method != http.MethodHead && resp.StatusCode != http.StatusNotModified,
	})
	return resp, nil
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

func isStream(req *http.Request, resp *http.Response) bool {
	return resp.StatusCode == http.StatusSwitchingProtocols ||
		req.Method == http.MethodConnect && resp.StatusCode/100 == 2 ||
		listsEventStream(resp.Header["Content-Type"]) && listsEventStream(req.Header["Accept"])
}

func listsEventStream(values []string) bool {
	for _, list := range values {
		for item := range strings.SplitSeq(list, ",") {
			mediaType, _, _ := strings.Cut(item, ";")
			if strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream") {
				return true
			}
		}
	}
	return false
}

func tooLarge(limit int64) error { return fmt.Errorf("%w of %d bytes", ErrBodyTooLarge, limit) }

func negativeLimit(limit int64) error {
	return fmt.Errorf("capped: the cap is negative (%d); 0 means no cap", limit)
}
