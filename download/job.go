package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/resume"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
)

// job is one call of File.
type job struct {
	source    *url.URL
	disk      disk
	opts      Options
	limit     int64 // from capped.WithLimit; 0 means none
	client    http.Client
	redirects *redirect.Transport
	part      *partial
	loop      attempt.Loop

	announced resume.Version // of the latest answer that gave a total; it outlives a restart
	restarted bool           // the one free restart is used up
}

func (j *job) run(ctx context.Context, dest string, opts Options) (size int64, err error) {
	j.opts, err = opts.normalize()
	if err != nil {
		return 0, err
	}
	asked := layer.OptionsOf(ctx)
	if asked.BodyLimit < 0 {
		return 0, fmt.Errorf("the cap is negative (%d)", asked.BodyLimit)
	}
	if asked.NoRetries {
		j.opts.MaxRetries = 0
	}
	j.limit, j.loop.Schedule = asked.BodyLimit, j.opts.schedule()

	files, err := pathsFor(dest)
	if err != nil {
		return 0, err
	}
	held, lockErr := j.disk.lock(ctx, files.lock)
	if lockErr == nil {
		defer held.unlock()
	}
	old, err := existing(files.target)
	if err != nil {
		return 0, err
	}
	if j.alreadyHas(ctx, files.target, old) { // That needs neither a turn nor a folder that can be written.
		if lockErr == nil {
			_ = files.removeStale()
		}
		if j.opts.Progress != nil {
			j.opts.Progress(old.Size(), old.Size())
		}
		return old.Size(), nil
	}
	if lockErr != nil && !errors.Is(lockErr, errNoLocks) {
		return 0, lockErr
	}
	j.part, err = j.openPartial(ctx, files, old, held)
	if err != nil {
		return 0, err
	}
	defer func() { j.part.cleanUp(j.opts.KeepPartial && !errors.Is(err, ErrChecksum)) }()
	return j.fetch(ctx)
}

// fetch fills the partial file and puts it in place.
func (j *job) fetch(ctx context.Context) (int64, error) {
	j.setUpClient()
	if j.opts.Client == nil {
		defer j.client.CloseIdleConnections()
	}
	j.announced, _ = j.part.source()
	try := func() attempt.Outcome { return j.attempt(ctx) }
	if err := j.loop.Run(j.newRequest(ctx), try(), try).Err; err != nil {
		return 0, err
	}
	return j.part.commit()
}

// setUpClient puts a redirect layer over a copy of the caller's client, or over a private pool.
func (j *job) setUpClient() {
	var own layer.RedirectCheck
	if j.opts.Client != nil {
		j.client, own = *j.opts.Client, layer.CheckOf(j.opts.Client)
	} else {
		private := pool.New()
		private.MaxConnections = j.opts.Connections
		if j.opts.Connections > 1 {
			private.Base.ForceAttemptHTTP2 = false // It would put every range on one connection.
		}
		j.client.Transport = private
	}
	j.redirects = &redirect.Transport{Next: j.client.Transport, Policy: j.opts.Redirects}
	j.client.Transport, j.client.CheckRedirect = j.redirects, j.redirects.CheckRedirect(j.client.Jar, own)
}

// newRequest always starts at the original URL: a redirect's target may be good for one use.
// Its Header is shared.
func (j *job) newRequest(ctx context.Context) *http.Request {
	req := &http.Request{
		Method: http.MethodGet, URL: j.source, Header: j.opts.Header, Host: j.opts.Header.Get("Host"),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	return req.WithContext(ctx)
}
