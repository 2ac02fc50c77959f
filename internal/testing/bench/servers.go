package main

import (
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

// serverURLs are those of the child process that runServers runs in.
type serverURLs struct {
	Go        map[testorigin.Protocol]string
	Distant   map[server]string // HTTP/2 through the relay that adds a round trip
	Throttled string            // nginx through the relay that limits each connection
}

// runServers runs Go's server, and relays to it and to nginx, until the parent stops it.
func runServers(nginxPlain, nginxHTTP2 string) error {
	var listeners [5]net.Listener
	for i := range listeners {
		var err error
		if listeners[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			return err
		}
	}
	relayTo := func(url string, l net.Listener, forward forwarder) string {
		scheme, address, _ := strings.Cut(url, "://")
		go relay(l, address, forward)
		return scheme + "://" + l.Addr().String()
	}
	handler := goHandler()
	plain, http2 := testorigin.Serve(listeners[0], testorigin.Plain, handler).URL, testorigin.Serve(listeners[1], testorigin.HTTP2, handler).URL
	<-daemon.Ready(serverURLs{
		Go:        map[testorigin.Protocol]string{testorigin.Plain: plain, testorigin.HTTP2: http2},
		Distant:   map[server]string{nginxServer: relayTo(nginxHTTP2, listeners[2], delayed), goServer: relayTo(http2, listeners[3], delayed)},
		Throttled: relayTo(nginxPlain, listeners[4], throttled),
	})
	return nil
}

// goHandler answers as nginx does, and also plays the slow upstream.
func goHandler() http.HandlerFunc {
	answer := func(body []byte, repeats int, fields ...field) http.HandlerFunc {
		header := http.Header{"Server": {"Go"}, "Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(body) * repeats)}}
		for _, f := range fields {
			header.Set(f.name, f.value)
		}
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = drain(r.Body)
			for name, values := range header {
				w.Header()[name] = values
			}
			for range repeats {
				_, _ = w.Write(body)
			}
		}
	}
	mebibyte := records(1 << 20)
	small, api := answer(records(smallSize), 1), answer(records(apiSize), 1, apiResponseFields...)
	mux := http.NewServeMux()
	mux.Handle("/small", small)
	mux.Handle("/upload", small)
	mux.Handle("/32k", answer(records(32<<10), 1))
	mux.Handle("/1m", answer(mebibyte, 1))
	mux.Handle("/"+largeFile, answer(mebibyte, largeSize/len(mebibyte)))
	mux.HandleFunc("/api", func(w http.ResponseWriter, r *http.Request) {
		w.Header()["X-Request-Id"] = r.Header["X-Request-Id"]
		api(w, r)
	})
	mux.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(35 * time.Millisecond)
		small(w, r)
	})
	return mux.ServeHTTP
}
