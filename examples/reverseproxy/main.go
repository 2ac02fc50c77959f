// Command reverseproxy puts httputil.ReverseProxy on steady, in front of one backend.
package main

import (
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/steady/steady"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to listen on")
	flag.Parse()
	backend, err := url.Parse(flag.Arg(0))
	if err != nil || backend.Host == "" {
		log.Fatal("usage: reverseproxy [-listen address] http://backend")
	}
	server := &http.Server{Addr: *listen, Handler: newProxy(backend), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func newProxy(backend *url.URL) http.Handler {
	transport := steady.New()
	transport.Pool.MaxConnections = 256 // All the traffic goes to one origin.
	transport.Pool.Base.DisableCompression = true
	transport.Capped.MaxBody = 0 // Bodies only pass through.
	transport.Timeout = 30 * time.Second
	return &httputil.ReverseProxy{
		Transport: transport,
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(backend) },
	}
}
