package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

// The traffic of the tables of bad replicas.
const (
	replicaCallers = 32
	callInterval   = 25 * time.Millisecond
	scenarioTime   = 5 * time.Second
	callDeadline   = 2 * time.Second
)

// scenario is one way in which the three replicas behind a name go bad.
type scenario struct {
	name        string
	first, rest behaviour
	settings    settings
	requirement requirement
}

var scenarios = []scenario{
	{"the first of three addresses is silent", silent, healthy, settings{}, tenthOfBestP99},
	{"the first answers 503", unavailable, healthy, settings{}, tenthOfBestP99},
	{"the first hangs after the request", hanging, healthy, settings{attemptTimeout: 250 * time.Millisecond}, tenthOfBestP99},
	{"2% of requests hang", sometimesHanging, sometimesHanging, settings{hedgeAfter: 50 * time.Millisecond}, nearFailsafesP99},
	{"every address answers 503", unavailable, unavailable, settings{}, noStorm},
}

// outcome is what one client got in one scenario, and what that cost the servers.
type outcome struct {
	replicaCounts
	lookups   int
	successes int
	latencies []time.Duration // of every call, in order; a failure counts as its deadline
}

func (o outcome) successShare() float64 { return float64(o.successes) / float64(len(o.latencies)) }

func (o outcome) requestsPerCall() float64 { return float64(o.Requests) / float64(len(o.latencies)) }

// milliseconds returns the latency that this share of the calls kept to.
func (o outcome) milliseconds(share float64) float64 {
	if len(o.latencies) == 0 {
		return math.NaN()
	}
	return o.latencies[int(math.Ceil(share*float64(len(o.latencies))))-1].Seconds() * 1000
}

// requirement says what steady must reach, given every client's outcome, and whether it fell short.
type requirement func(all map[string]outcome) (text string, missed bool)

func tenthOfBestP99(all map[string]outcome) (string, bool) {
	best := math.Inf(1)
	for name, o := range all {
		if name != ours {
			best = min(best, o.milliseconds(0.99))
		}
	}
	return served(all[ours], best/10)
}

func nearFailsafesP99(all map[string]outcome) (string, bool) {
	return served(all[ours], 1.2*all[failsafeName].milliseconds(0.99))
}

func served(o outcome, p99 float64) (string, bool) {
	const share, requests = 0.999, 1.1
	return fmt.Sprintf("%.1f%%, p99 %.1f ms, %.1f requests", 100*share, p99, requests),
		o.successShare() < share || o.milliseconds(0.99) > p99 || o.requestsPerCall() > requests
}

// noStorm allows each caller a connection to each address, each of those a look-up, and one more look-up a second.
func noStorm(all map[string]outcome) (string, bool) {
	const requests, handshakes = 1.2, replicaCallers * replicaCount
	const lookups = handshakes + int(scenarioTime/time.Second)
	o := all[ours]
	return fmt.Sprintf("%.1f requests, %d handshakes, %d look-ups", requests, handshakes, lookups),
		o.requestsPerCall() > requests || o.Handshakes > handshakes || o.lookups > lookups
}

func (b *bench) replicaTable(key, protocolName string, protocol testorigin.Protocol) table {
	t := table{
		key: "replicas/" + key, title: "Bad replicas, over " + protocolName, labels: 2,
		columns: []string{"scenario", "client", "calls", "succeeded", "p99", "p99.9", "requests for each call", "handshakes", "look-ups", "must reach"},
	}
	for _, s := range scenarios {
		t.rows = append(t.rows, row{s.name, func() (lines [][]string, err error) {
			all := map[string]outcome{}
			for _, c := range resilientClients {
				if b.peers.MatchString(c.name) {
					if all[c.name], err = s.run(protocol, c); err != nil {
						return nil, fmt.Errorf("%s: %w", c.name, err)
					}
				}
			}
			return s.lines(all), nil
		}})
	}
	return t
}

func (s scenario) lines(all map[string]outcome) (lines [][]string) {
	for _, c := range resilientClients {
		o, ran := all[c.name]
		if !ran {
			continue
		}
		label, name, requirement := "", c.name, ""
		if lines == nil {
			label = s.name
		}
		if name == ours && len(all) == len(resilientClients) {
			name, requirement = bold(name), verdict(s.requirement(all))
		}
		lines = append(lines, []string{
			label, name, fmt.Sprint(len(o.latencies)), figure("%.2f%%", 100*o.successShare()),
			figure("%.0f ms", o.milliseconds(0.99)), figure("%.0f ms", o.milliseconds(0.999)),
			figure("%.2f", o.requestsPerCall()), fmt.Sprint(o.Handshakes), fmt.Sprint(o.lookups), requirement,
		})
	}
	return lines
}

// run gives a new client new replicas, and a resolver that lists them in order.
func (s scenario) run(protocol testorigin.Protocol, c resilientClient) (outcome, error) {
	if err := useCores(1); err != nil {
		return outcome{}, err
	}
	var at replicaAddresses
	servers, err := startChild("replicas", &at, string(protocol), string(s.first), string(s.rest))
	if err != nil {
		return outcome{}, err
	}
	var dns testorigin.DNS
	dns.Set(testorigin.ReplicaName, at.Hosts...)
	base := carefulBase(&net.Dialer{Resolver: dns.Resolver()})
	client := c.build(base, s.settings)
	defer base.CloseIdleConnections()
	defer client.CloseIdleConnections()

	o, err := profiled(func() (outcome, error) { return callOnTicks(client, at.URL), nil })
	o.lookups = dns.Lookups(testorigin.ReplicaName)
	counts, countErr := daemon.Collect[replicaCounts](servers)
	o.replicaCounts = counts
	return o, cmp.Or(err, countErr)
}

// callOnTicks has each caller start a call at the first tick after its last has ended.
func callOnTicks(client *http.Client, url string) (o outcome) {
	var mu sync.Mutex
	var callers sync.WaitGroup
	began := time.Now()
	for range replicaCallers {
		callers.Go(func() {
			for tick := time.Duration(0); tick < scenarioTime; tick = time.Since(began).Truncate(callInterval) + callInterval {
				time.Sleep(time.Until(began.Add(tick)))
				latency, ok := timeCall(client, url)
				mu.Lock()
				o.latencies = append(o.latencies, latency)
				if ok {
					o.successes++
				}
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	slices.Sort(o.latencies)
	return o
}

func timeCall(client *http.Client, url string) (latency time.Duration, ok bool) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), callDeadline)
	defer cancel()
	resp, err := client.Do(testorigin.Get(ctx, url))
	if body, err := testorigin.Text(resp, err); err != nil || resp.StatusCode != http.StatusOK || len(body) != smallSize {
		return callDeadline, false
	}
	return time.Since(began), true
}
