// Command middleware chains steady with oauth2 and otelhttp in the safe order.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/steady/steady"
)

func main() {
	spans := tracetest.NewSpanRecorder()
	tracing := otelhttp.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))

	transport := steady.New()
	defer transport.CloseIdleConnections()
	// Tracing goes below the retries, to see every attempt.
	transport.Retry.Next = otelhttp.NewTransport(transport.Pool, tracing)
	// Credentials go above everything, so that a redirect can take them off.
	client := transport.Client()
	client.Transport = &oauth2.Transport{Base: transport, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "s3cret"})}

	storage := httptest.NewServer(reporting("storage", http.NotFoundHandler()))
	defer storage.Close()
	api := httptest.NewServer(reporting("api", http.RedirectHandler(storage.URL, http.StatusFound)))
	defer api.Close()

	resp, err := client.Get(api.URL)
	if err != nil {
		log.Panic(err)
	}
	resp.Body.Close()
	fmt.Println("spans:", len(spans.Ended()))
}

func reporting(name string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Printf("%s got Authorization %q\n", name, r.Header.Get("Authorization"))
		next.ServeHTTP(w, r)
	})
}
