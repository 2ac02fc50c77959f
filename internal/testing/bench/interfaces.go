package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/capped"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

// pairing times one of our interfaces beside what a user would write without it.
type pairing struct {
	name       string
	small, big load
	contenders func(*traffic) (ours, theirs contender)
}

var (
	smallGET = load{name: "small"}
	largeGET = load{name: "1 MiB", path: "/1m", size: 1 << 20, callers: 8}
)

func overStock[T http.RoundTripper](name string, wrap func(http.RoundTripper) T) pairing {
	return pairing{name + " over http.Transport", smallGET, largeGET, func(t *traffic) (contender, contender) {
		return t.through("steady", &http.Client{Transport: wrap(t.base())}), t.stock()
	}}
}

func (t *traffic) poolAlone(name string) contender {
	return t.through(name, &http.Client{Transport: pool.From(t.base())})
}

var pairings = []pairing{
	{"all layers", smallGET, load{name: "small POST", upload: 200}, func(t *traffic) (contender, contender) {
		return t.steady(), t.poolAlone("the pool alone")
	}},
	{"the pool alone", smallGET, largeGET, func(t *traffic) (contender, contender) { return t.poolAlone("steady"), t.stock() }},
	{"Transport.Timeout set", smallGET, largeGET, func(t *traffic) (contender, contender) {
		transport, client := t.steadyClient()
		transport.Timeout = time.Minute
		stock := t.base()
		stock.ResponseHeaderTimeout = time.Minute
		return t.through("steady", client), t.through("net/http with ResponseHeaderTimeout", &http.Client{Transport: stock})
	}},
	overStock("Wrap", steady.Wrap),
	overStock("redirect", redirect.New),
	overStock("capped", capped.New),
	overStock("retry", retry.New),
	{"DoJSON", smallGET, largeGET, doJSON},
	{"capped.ReadAll", load{name: "4 KiB", size: 4 << 10, callers: 1}, load{name: "16 MiB", size: 16 << 20, callers: 1}, readAll},
	{"Stats after every request", smallGET, load{name: "1,000 origins", origins: 1000}, statsUnderLoad},
}

func doJSON(t *traffic) (ours, theirs contender) {
	_, client := t.steadyClient()
	retrying, stock := retry.NewClient(client), &http.Client{Transport: t.base()}
	fetching := func(fetch func(*http.Request) ([]byte, error)) func() error {
		return func() error {
			req, err := t.request()
			if err != nil {
				return err
			}
			data, err := fetch(req)
			return t.check(http.StatusOK, int64(len(data)), err)
		}
	}
	ours = contender{"steady", client.CloseIdleConnections, fetching(func(req *http.Request) ([]byte, error) { return retrying.DoJSON(req, 8<<20) })}
	return ours, contender{"net/http and io.ReadAll", stock.CloseIdleConnections, fetching(func(req *http.Request) ([]byte, error) {
		resp, err := stock.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		return io.ReadAll(resp.Body)
	})}
}

func readAll(t *traffic) (ours, theirs contender) {
	data := records(t.size)
	reading := func(read func(io.Reader) ([]byte, error)) func() error {
		return func() error {
			got, err := read(struct{ io.Reader }{bytes.NewReader(data)}) // Of unknown length, like a stream.
			return t.check(http.StatusOK, int64(len(got)), err)
		}
	}
	return contender{"steady", nil, reading(func(r io.Reader) ([]byte, error) { return capped.ReadAll(r, 64<<20) })},
		contender{"io.ReadAll", nil, reading(io.ReadAll)}
}

func statsUnderLoad(t *traffic) (ours, theirs contender) {
	transport, client := t.steadyClient()
	ours, theirs = t.through("steady", client), t.steady()
	call := ours.call
	ours.call = func() error {
		transport.Pool.Stats()
		transport.Retry.Stats()
		return call()
	}
	theirs.name = "steady without it"
	return ours, theirs
}

func (r *report) interfaces(site *fixture) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := useCores(1); err != nil {
		return err
	}
	r.table("The other interfaces", "interface", "beside", "first load", "second load")
	for _, p := range pairings {
		if !r.rows.MatchString(p.name) {
			continue
		}
		cells := []string{p.name, ""}
		for _, l := range []load{p.small, p.big} {
			t := newTraffic(ctx, site, l)
			ours, theirs := p.contenders(t)
			res, err := r.race(t.load, ours, theirs)
			if err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			cells = append(cells, l.name+": "+times(res.ratio(ours.name, theirs.name, rate)))
			cells[1] = theirs.name
		}
		r.row(cells...)
	}
	return nil
}
