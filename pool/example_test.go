package pool_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady/pool"
)

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	connections := pool.New()
	connections.MaxConnections = 2
	connections.MaxWait = 5 * time.Second
	defer connections.CloseIdleConnections()

	client := &http.Client{Transport: connections}
	for range 3 {
		resp, err := client.Get(server.URL)
		if err != nil {
			log.Panic(err)
		}
		resp.Body.Close()
	}
	stats := connections.Stats()
	fmt.Println("dials:", stats.Dials, "reuses:", stats.Reuses)
	// Output: dials: 1 reuses: 2
}
