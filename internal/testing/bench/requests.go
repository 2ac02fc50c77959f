package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/steady/steady/internal/testing/testorigin"
)

const (
	ours  = "steady"
	stock = "net/http"
)

var costColumns = []string{"CPU µs, steady / net/http", "allocations, steady / net/http"}

func costs(res result) []string {
	both := func(format string, of func(turn) float64) string {
		return figure(format, res.of(ours, of)) + " / " + figure(format, res.of(stock, of))
	}
	return []string{both("%.1f", cpuMicroseconds), both("%.0f", allocs)}
}

func (b *bench) http1Table() table {
	t := table{
		key: "http1", title: "HTTP/1.1: requests per second, against net/http", labels: 1,
		columns: append([]string{"load", "net/http, per second", "steady", "floor", "retryablehttp", "resty", "fasthttp"}, costColumns...),
	}
	var headline []float64
	for i, l := range http1Loads {
		t.rows = append(t.rows, row{l.name, func() ([][]string, error) {
			traffic := b.traffic(l)
			contenders := []contender{traffic.stock(), traffic.steady(), traffic.fast()}
			if i < headlineLoads { // These two wrap net/http, at much the same cost on every load.
				contenders = append(contenders, traffic.retryable(), traffic.resty())
			}
			res, err := b.race(traffic.load, contenders...)
			speed := func(name string) float64 { return res.ratio(name, stock, rate) }
			if i < headlineLoads {
				headline = append(headline, speed(ours))
			}
			b.bars = append(b.bars, bar{"HTTP/1.1", l.name, speed(ours)})
			cells := []string{
				l.name, figure("%.0f", res.of(stock, rate)), bold(times(speed(ours))), target(speed(ours), l.floor),
				times(speed("retryablehttp")), times(speed("resty")), times(speed("fasthttp")),
			}
			return [][]string{append(cells, costs(res)...)}, err
		}})
	}
	t.footer = func() string {
		if len(headline) < headlineLoads {
			return ""
		}
		mean := 1.0
		for _, speed := range headline {
			mean *= math.Pow(speed, 1.0/headlineLoads)
		}
		return fmt.Sprintf("\nThe geometric mean of the first %d rows is %s. Its floor is %s, and the goal %s.\n",
			headlineLoads, bold(times(mean)), target(mean, headlineFloor), target(mean, headlineGoal))
	}
	return t
}

func (b *bench) http2Table(s server) table {
	t := table{
		key: "http2/" + strings.ToLower(string(s)), title: fmt.Sprintf("HTTP/2, served by %s: requests per second, against net/http", s), labels: 1,
		columns: append([]string{"load", "net/http, per second", "steady", "floor", "goal"}, costColumns...),
	}
	for _, l := range http2Loads {
		l.server, l.protocol = s, testorigin.HTTP2
		if s != nginxServer { // They are set for nginx.
			l.floor, l.goal = 0, 0
		}
		t.rows = append(t.rows, row{l.name, func() ([][]string, error) {
			traffic := b.traffic(l)
			contenders, format := []contender{traffic.stock(), traffic.steady()}, "%.0f"
			if l.distant {
				contenders, format = []contender{cold(traffic.stock), cold(traffic.steady)}, "%.2f"
			}
			res, err := b.race(traffic.load, contenders...)
			speed := res.ratio(ours, stock, rate)
			if s == nginxServer {
				b.bars = append(b.bars, bar{"HTTP/2, served by nginx", l.name, speed})
			}
			cells := []string{l.name, figure(format, res.of(stock, rate)), bold(times(speed)), target(speed, l.floor), target(speed, l.goal)}
			return [][]string{append(cells, costs(res)...)}, err
		}})
	}
	return t
}
