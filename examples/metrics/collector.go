package main

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/steady/steady"
)

// collector reads a transport's statistics at each scrape.
type collector struct{ transport *steady.Transport }

// Describe sends nothing: which series exist depends on the origins in use.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("steady_"+name, help, nil, labels), kind, value)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

	// An origin's own counts are forgotten with it, so only its gauges are exported.
	for origin, s := range c.transport.Pool.OriginStats() {
		labels := prometheus.Labels{"origin": origin}
		send(gauge, "open_connections", "Connections, idle ones included.", float64(s.Open), labels)
		send(gauge, "idle_connections", "Connections without a request.", float64(s.Idle), labels)
		send(gauge, "waiting_requests", "Requests that stand at the limit.", float64(s.Waiting), labels)
	}
	pool := c.transport.Pool.Stats()
	send(counter, "dials_total", "Connections begun.", float64(pool.Dials), nil)
	send(counter, "reuses_total", "Requests on a connection that had served another.", float64(pool.Reuses), nil)
	send(counter, "waits_total", "Requests that had to stand at the limit.", float64(pool.Waits), nil)
	send(counter, "wait_seconds_total", "Time spent at the limit.", pool.WaitTime.Seconds(), nil)
	send(counter, "addresses_set_aside_total", "Times that a bad address was left.", float64(pool.SetAside), nil)
	for reason, count := range map[string]int64{
		"one_shot": pool.Closed.OneShot, "stale": pool.Closed.Stale, "failed": pool.Closed.Failed, "canceled": pool.Closed.Canceled,
		"abandoned": pool.Closed.Abandoned, "leaked": pool.Closed.Leaked, "upgraded": pool.Closed.Upgraded,
		"expired": pool.Closed.Expired, "evicted": pool.Closed.Evicted, "dismissed": pool.Closed.Dismissed,
	} {
		send(counter, "closed_connections_total", "Connections that left the pool.", float64(count), prometheus.Labels{"reason": reason})
	}
	retry := c.transport.Retry.Stats()
	send(counter, "retries_total", "Attempts after the first.", float64(retry.Retries), nil)
	for reason, count := range map[string]int64{
		"unsafe": retry.Unsafe, "exhausted": retry.Exhausted, "over_budget": retry.OverBudget, "pause_too_long": retry.PauseTooLong,
	} {
		send(counter, "retries_given_up_total", "Failures that were not retried.", float64(count), prometheus.Labels{"reason": reason})
	}
	send(counter, "hedges_total", "Hedges sent.", float64(retry.Hedges), nil)
	send(counter, "hedges_won_total", "Hedges that gave the first good head.", float64(retry.HedgesWon), nil)
	send(counter, "attempt_timeouts_total", "Attempts that AttemptTimeout ended.", float64(retry.TimedOut), nil)
	send(counter, "stalls_total", "Bodies that StallTimeout ended.", float64(retry.Stalls), nil)
	send(counter, "resumes_total", "Broken bodies that were continued.", float64(retry.Resumes), nil)
}
