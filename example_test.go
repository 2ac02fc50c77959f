package steady_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/redirect"
)

func ExampleNew() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	transport := steady.New()
	transport.Pool.MaxConnections = 32 // Callers beyond the limit queue. The default is 6.
	transport.Timeout = 10 * time.Second
	resp, err := transport.Client().Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output: 200 OK
}

func ExampleInstall() {
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxConnsPerHost: 20}}

	transport := steady.Install(client)
	transport.Redirect.Policy = redirect.AnyHost(10)
	if transport.Pool != nil { // It is nil if the client's Transport was middleware, which Install wraps.
		fmt.Println(transport.Pool.MaxConnections)
	}
	fmt.Println(client.Timeout)
	// Output:
	// 20
	// 1m0s
}
