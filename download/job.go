package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
)

// job is one call of File.
type job struct {
	source *url.URL
	wrap   func(storage) storage
	opts   Options
	limit  int64 // from capped.WithLimit; 0 means none
	client *http.Client
	part   *partial
	loop   attempt.Loop

	restarted bool // the one free restart is used up
}

func (j *job) run(ctx context.Context, dest string, opts Options) (size int64, err error) {
	if j.opts, err = opts.normalize(); err != nil {
		return 0, err
	}
	j.limit = layer.OptionsOf(ctx).BodyLimit
	if j.limit < 0 {
		return 0, fmt.Errorf("the cap is negative (%d)", j.limit)
	}
	target, err := resolve(dest)
	if err != nil {
		return 0, err
	}
	unlock, err := lock(ctx, target+lockSuffix)
	if err != nil {
		return 0, err
	}
	defer unlock()
	if j.part, err = j.openPartial(ctx, target); err != nil {
		return 0, err
	}
	defer func() { j.part.leave(j.opts.KeepPartial && !errors.Is(err, ErrChecksum)) }()

	if j.client = j.newClient(); opts.Client == nil {
		defer j.client.CloseIdleConnections()
	}
	if opts.Redirects != (redirect.Policy{}) {
		ctx = layer.Insist(ctx, j.client.Transport)
	}
	if layer.OptionsOf(ctx).NoRetries {
		j.opts.MaxRetries = 0
	}
	j.loop.Schedule = j.opts.schedule()
	ctx = capped.WithLimit(layer.WithOptions(ctx, func(o *layer.Options) { o.NoRetries = true }), 0)
	try := func() attempt.Outcome { return j.attempt(ctx) }
	if err = j.loop.Settle(j.newRequest(ctx), try(), try).Err; err != nil {
		return 0, err
	}
	return j.part.commit(j.opts.SHA256)
}

// newClient puts a redirect layer over a copy of the caller's client, or over a private pool.
func (j *job) newClient() *http.Client {
	var client http.Client
	var own layer.RedirectCheck
	if j.opts.Client != nil {
		client, own = *j.opts.Client, layer.CheckOf(j.opts.Client)
	} else {
		private := pool.New()
		if private.MaxConnections = j.opts.Connections; j.opts.Connections > 1 {
			private.Base.ForceAttemptHTTP2 = false // It would put every range on one connection.
		}
		client.Transport = private
	}
	judge := &redirect.Transport{Next: client.Transport, Policy: j.opts.Redirects}
	client.Transport, client.CheckRedirect = judge, judge.CheckRedirect(client.Jar, own)
	return &client
}

// newRequest always starts at the original URL: a redirect's target may be good for one use.
func (j *job) newRequest(ctx context.Context) *http.Request {
	req := &http.Request{
		Method: http.MethodGet, URL: j.source, Header: j.opts.Header.Clone(), Host: j.opts.Header.Get("Host"),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	return req.WithContext(ctx)
}
