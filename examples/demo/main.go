// Command demo shows what a stock client and steady each get from a misbehaving origin.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/redirect"
)

func main() {
	for _, s := range scenes {
		fmt.Println(s.title)
		fmt.Println("  net/http:", s.play(stockClient))
		fmt.Println("  steady:  ", s.play(steadyClient))
	}
}

// newClient builds a client that dials with dialer.
type newClient func(dialer *net.Dialer) *http.Client

func stockClient(dialer *net.Dialer) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
}

func steadyClient(dialer *net.Dialer) *http.Client {
	transport := steady.New()
	transport.Pool.Base.DialContext, transport.Pool.Base.Proxy = dialer.DialContext, nil
	return transport.Client()
}

var scenes = []struct {
	title string
	play  func(newClient) string
}{
	{"A name with three replicas, of which the first is dead and drops every packet", deadReplica},
	{"A 503 with Retry-After: 1", plain(busyOnce)},
	{"A redirect to another host, with a token in X-Api-Key", plain(redirectAway)},
	{"A body of 100 MiB", plain(oversized)},
	{"100 callers at once", plain(crowd)},
}

// plain adapts a scene that needs no resolver of its own.
func plain(play func(*http.Client) string) func(newClient) string {
	return func(build newClient) string { return play(build(new(net.Dialer))) }
}

func busyOnce(client *http.Client) string {
	var requests atomic.Int32
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer origin.Close()
	began := time.Now()
	resp, err := client.Get(origin.URL)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	return fmt.Sprintf("%s after %.1f s", resp.Status, time.Since(began).Seconds())
}

func redirectAway(client *http.Client) string {
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Seen", r.Header.Get("X-Api-Key"))
	}))
	defer stranger.Close()
	origin := httptest.NewServer(http.RedirectHandler(strings.Replace(stranger.URL, "127.0.0.1", "localhost", 1), http.StatusFound))
	defer origin.Close()
	req, err := http.NewRequest(http.MethodGet, origin.URL, nil)
	if err != nil {
		return err.Error()
	}
	req.Header.Set("X-Api-Key", "s3cret")
	resp, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	if reason := redirect.Refusal(resp); reason != nil {
		return fmt.Sprintf("%s; %v", resp.Status, reason)
	}
	return fmt.Sprintf("%s; the other host got %q", resp.Status, resp.Header.Get("Seen"))
}

func oversized(client *http.Client) string {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		mebibyte := make([]byte, 1<<20)
		for range 100 {
			_, _ = w.Write(mebibyte)
		}
	}))
	defer origin.Close()
	resp, err := client.Get(origin.URL)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	size, err := io.Copy(io.Discard, resp.Body)
	if err != nil {
		return fmt.Sprintf("read %d MiB, then: %v", size>>20, err)
	}
	return fmt.Sprintf("read all %d MiB", size>>20)
}

func crowd(client *http.Client) string {
	var connections atomic.Int32
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(30 * time.Millisecond) }))
	origin.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	origin.Start()
	defer origin.Close()
	failures := make([]error, 100)
	var callers sync.WaitGroup
	for i := range failures {
		callers.Go(func() {
			resp, err := client.Get(origin.URL)
			failures[i] = err
			if err == nil {
				resp.Body.Close()
			}
		})
	}
	callers.Wait()
	if err := errors.Join(failures...); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("100 answers over %d connections", connections.Load())
}
