// Command metrics polls a URL through steady, and serves the client's statistics to Prometheus.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/steady/steady"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9090", "the address that serves /metrics")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: metrics [-listen address] URL")
	}
	transport := steady.New()
	go func() {
		client := transport.Client()
		for range time.Tick(time.Second) {
			if resp, err := client.Get(flag.Arg(0)); err == nil {
				resp.Body.Close()
			}
		}
	}()
	server := &http.Server{Addr: *listen, Handler: metricsOf(transport), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func metricsOf(transport *steady.Transport) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{transport})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}
