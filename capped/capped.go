// Package capped limits the size of response bodies.
//
// The cap is on the bytes that the caller reads, after any decompression. A body
// that passes it ends in [ErrBodyTooLarge], never in a silent cut.
package capped

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/fault"
	"github.com/steady/steady/internal/layer"
)

const defaultMaxBody = 64 << 20

// ErrBodyTooLarge is matched by the error from reading a body that is longer than its cap.
var ErrBodyTooLarge = fault.ErrBodyTooLarge

// Transport caps the bodies of the responses from Next. Unless [WithLimit] says otherwise, it leaves
// alone the streams that the request asked for: upgraded connections, tunnels, gRPC and Connect
// streams, and server-sent events, NDJSON, JSON Lines or JSON sequences that Accept names.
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
	resp, err := layer.OrDefault(t.Next).RoundTrip(req)
	if err := layer.CheckResponse(req, resp, err); err != nil {
		return nil, err
	}
	if length, buffered := body.BufferedLen(resp.Body); limit == 0 || buffered && int64(length) <= limit {
		return resp, nil
	}
	if !explicit && isRequestedStream(req, resp) || layer.SettingsOf(req).Uncapped {
		return resp, nil
	}
	// Content-Length is no proof of a short body: middleware that decompresses may have left it as it was.
	layer.WrapBody(resp, &limitedBody{
		inner: resp.Body, limit: limit, left: limit,
		announced: resp.ContentLength > limit && req.Method != http.MethodHead && resp.StatusCode != http.StatusNotModified,
	})
	return resp, nil
}

// CloseIdleConnections passes the call on to Next.
func (t *Transport) CloseIdleConnections() { layer.CloseIdle(t.Next) }

// ReadAll reads r to its end, or fails with [ErrBodyTooLarge] as soon as it has
// more than maxBody bytes. A maxBody of 0 means no cap. It returns no bytes
// with an error, so a part cannot be taken for all of it.
func ReadAll(r io.Reader, maxBody int64) ([]byte, error) {
	switch {
	case r == nil:
		return nil, errors.New("capped: nil reader")
	case maxBody < 0:
		return nil, negativeLimit(maxBody)
	}
	return layer.ReadAll(r, -1, maxBody)
}

func negativeLimit(limit int64) error {
	return fmt.Errorf("capped: the cap is negative (%d); 0 means no cap", limit)
}
