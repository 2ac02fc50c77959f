package soak

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	"github.com/steady/steady/internal/testing/testorigin"
)

// The servers run in a process of their own, so that the goroutines,
// descriptors and heap of the test's process are the client's alone.

// serverCounts is what the servers saw go wrong.
type serverCounts struct{ Doubled, Garbled int64 }

// startWorld returns the servers' URLs, and a function that stops them.
func startWorld(t *testing.T) (urls []string, stop func() serverCounts) {
	cmd := exec.Command(os.Args[0], "-world="+t.TempDir(), fmt.Sprint("-seed=", *seed), fmt.Sprint("-long=", *long))
	cmd.Stderr = os.Stderr
	alive, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	testorigin.WantIs(t, cmd.Start(), nil)
	reports := json.NewDecoder(output)
	testorigin.WantIs(t, reports.Decode(&urls), nil)
	return urls, func() (counts serverCounts) {
		_ = alive.Close()
		testorigin.WantIs(t, reports.Decode(&counts), nil)
		_ = cmd.Wait() // Under -race, its status also speaks of toxiproxy's own races.
		return counts
	}
}

// runWorld serves, and causes trouble, until its input is closed.
func runWorld(dir string) error {
	o := &origin{dice: dice{random: rand.New(rand.NewPCG(*seed, 0))}}
	at, err := daemon.FreeAddresses(9)
	if err != nil {
		return err
	}
	var urls []string
	var troubles []func()
	protocols := []testorigin.Protocol{testorigin.Plain, testorigin.TLS, testorigin.HTTP2}
	for i, proto := range protocols {
		restart := o.listen(at[i], proto)
		urls = append(urls, map[bool]string{true: "http://", false: "https://"}[proto == testorigin.Plain]+at[i])
		troubles = append(troubles, func() { restart(o.roll(2) == 0) })
	}
	if *long {
		front, err := nginx.Start(dir, nginx.Config{
			HTTP:      "keepalive_requests 100; keepalive_timeout 200ms; http2_max_concurrent_streams 8;",
			Locations: "location / { proxy_pass " + urls[0] + "; proxy_http_version 1.1; proxy_next_upstream off; proxy_buffering off; client_body_buffer_size 1m; }",
		})
		if err != nil {
			return err
		}
		defer front.Kill()
		troubles = append(troubles, func() {
			if err := front.Restart(); err != nil {
				log.Panic(err) // The failures that follow would be blamed on the client.
			}
		})
		for _, proto := range protocols {
			urls = append(urls, front.URL[proto])
		}
		for i, url := range urls {
			scheme, upstream, _ := strings.Cut(url, "://")
			proxy := startProxy(at[3+i], upstream, "")
			urls[i], troubles = scheme+"://"+at[3+i], append(troubles, func() { proxy = poison(proxy, &o.dice) })
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(urls); err != nil {
		return err
	}
	over := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(over)
	}()
	for {
		select {
		case <-time.After(700 * time.Millisecond):
			troubles[o.roll(len(troubles))]()
		case <-over:
			return json.NewEncoder(os.Stdout).Encode(serverCounts{o.doubled.Load(), o.garbled.Load()})
		}
	}
}

// poison replaces proxy for a while with one that spoils one direction. Adding a
// toxic to a live connection, or taking it off, can hang or drop bytes from its middle.
func poison(proxy *toxiproxy.Proxy, d *dice) *toxiproxy.Proxy {
	toxics := []string{
		`"type": "latency", "attributes": {"latency": 40}`, `"type": "reset_peer", "attributes": {"timeout": 10}`,
		`"type": "timeout", "attributes": {"timeout": 200}`, `"type": "limit_data", "attributes": {"bytes": 20000}`,
	}
	toxic := fmt.Sprintf(`{"stream": %q, "toxicity": 0.5, %s}`, []string{"upstream", "downstream"}[d.roll(2)], toxics[d.roll(len(toxics))])
	proxy.Stop()
	proxy = startProxy(proxy.Listen, proxy.Upstream, toxic)
	time.Sleep(300 * time.Millisecond)
	proxy.Stop()
	return startProxy(proxy.Listen, proxy.Upstream, "")
}

func startProxy(address, upstream, toxic string) *toxiproxy.Proxy {
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), address, address, upstream)
	if toxic != "" {
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
			log.Panic(err)
		}
	}
	for proxy.Start() != nil { // The last listener may still be closing.
		time.Sleep(10 * time.Millisecond)
	}
	return proxy
}
