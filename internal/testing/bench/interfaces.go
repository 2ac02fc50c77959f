package main

import (
	"bytes"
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
	loads      []load
	contenders func(*traffic) (subject, other contender)
}

var (
	smallGET = load{name: "small GET"}
	largeGET = load{name: "1 MiB", path: "/1m", size: 1 << 20, callers: 8}
)

func (l load) withFloor(floor float64) load {
	l.floor = floor
	return l
}

var pairings = []pairing{
	{"all layers", []load{smallGET, {name: "small POST", upload: 200}}, func(t *traffic) (contender, contender) {
		return t.steady(), t.poolAlone("the pool alone")
	}},
	{"the pool alone", []load{smallGET}, func(t *traffic) (contender, contender) { return t.poolAlone(ours), t.stock() }},
	{"Transport.Timeout", []load{smallGET}, withHeadTimeout(func(t *steady.Transport) { t.Timeout = time.Minute })},
	{"AttemptTimeout", []load{smallGET}, withHeadTimeout(func(t *steady.Transport) { t.Retry.AttemptTimeout = time.Minute })},
	{"HedgeAfter", []load{smallGET}, withHeadTimeout(func(t *steady.Transport) { t.Retry.HedgeAfter = time.Minute })},
	{"Wrap over http.Transport", []load{smallGET.withFloor(0.98), largeGET}, overStock(steady.Wrap)},
	{"redirect over http.Transport", []load{smallGET}, overStock(redirect.New)},
	{"capped over http.Transport", []load{smallGET}, overStock(capped.New)},
	{"retry over http.Transport", []load{smallGET}, overStock(retry.New)},
	{"DoJSON", []load{smallGET, largeGET.withFloor(1.5)}, doJSON},
	{"capped.ReadAll", []load{{name: "4 KiB", size: 4 << 10, callers: 1}, {name: "16 MiB", size: 16 << 20, callers: 1}}, readAll},
	{"Stats after every request", []load{smallGET, {name: "1,000 origins", origins: 1000}}, statsUnderLoad},
}

func overStock[T http.RoundTripper](wrap func(http.RoundTripper) T) func(*traffic) (subject, other contender) {
	return func(t *traffic) (subject, other contender) {
		return t.through(ours, &http.Client{Transport: wrap(t.base())}), t.stock()
	}
}

func (t *traffic) poolAlone(name string) contender {
	return t.through(name, &http.Client{Transport: pool.From(t.base())})
}

// withHeadTimeout pairs steady under a setting that needs a timer with net/http under its nearest one.
func withHeadTimeout(tune func(*steady.Transport)) func(*traffic) (subject, other contender) {
	return func(t *traffic) (subject, other contender) {
		transport, client := t.steadyClient()
		tune(transport)
		base := t.base()
		base.ResponseHeaderTimeout = time.Minute
		return t.through(ours, client), t.through("net/http with ResponseHeaderTimeout", &http.Client{Transport: base})
	}
}

func doJSON(t *traffic) (subject, other contender) {
	_, client := t.steadyClient()
	retrying, plain := retry.NewClient(client), t.stockClient()
	fetching := func(fetch func(*http.Request) ([]byte, error)) func() error {
		return func() error {
			ctx, cancel := t.context()
			defer cancel()
			req, err := t.request(ctx)
			if err != nil {
				return err
			}
			data, err := fetch(req)
			return t.check(http.StatusOK, int64(len(data)), err)
		}
	}
	subject = contender{ours, client.CloseIdleConnections, fetching(func(req *http.Request) ([]byte, error) { return retrying.DoJSON(req, 8<<20) })}
	return subject, contender{"net/http and io.ReadAll", plain.CloseIdleConnections, fetching(func(req *http.Request) ([]byte, error) {
		resp, err := plain.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		return io.ReadAll(resp.Body)
	})}
}

func readAll(t *traffic) (subject, other contender) {
	data := records(t.size)
	reading := func(read func(io.Reader) ([]byte, error)) func() error {
		return func() error {
			got, err := read(struct{ io.Reader }{bytes.NewReader(data)}) // Of unknown length, like a stream.
			return t.check(http.StatusOK, int64(len(got)), err)
		}
	}
	return contender{ours, nil, reading(func(r io.Reader) ([]byte, error) { return capped.ReadAll(r, 64<<20) })},
		contender{"io.ReadAll", nil, reading(io.ReadAll)}
}

func statsUnderLoad(t *traffic) (subject, other contender) {
	transport, client := t.steadyClient()
	subject, other = t.through(ours, client), t.steady()
	call := subject.call
	subject.call = func() error {
		transport.Pool.Stats()
		transport.Retry.Stats()
		return call()
	}
	other.name = "steady without it"
	return subject, other
}

func (b *bench) interfaceTable() table {
	t := table{key: "interfaces", title: "The other interfaces", labels: 2, columns: []string{"interface and load", "beside", "speed", "floor"}}
	for _, p := range pairings {
		for _, l := range p.loads {
			name := p.name + ", " + l.name
			t.rows = append(t.rows, row{name, func() ([][]string, error) {
				traffic := b.traffic(l)
				subject, other := p.contenders(traffic)
				res, err := b.race(traffic.load, subject, other)
				speed := res.ratio(ours, other.name, rate)
				return [][]string{{name, other.name, bold(times(speed)), target(speed, l.floor)}}, err
			}})
		}
	}
	return t
}
