// Command webhook posts an event to a URL that a stranger supplied, and keeps
// that URL from reaching this machine or its private network.
//
//	go run ./webhook https://customer.example/hook
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"code.dny.dev/ssrf"

	"github.com/steady/steady"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: webhook URL")
	}
	client := guarded(&net.Dialer{Timeout: 10 * time.Second}, ssrf.New()).Client()
	status, err := deliver(context.Background(), client, os.Args[1], "evt-1", `{"type": "ping"}`)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status)
}

// guarded returns a transport that connects only where guard allows. The guard sees
// the address of each socket, so no redirect, DNS answer or raced dial gets past it.
func guarded(dialer *net.Dialer, guard *ssrf.Guardian) *steady.Transport {
	dialer.Control = guard.Safe
	transport := steady.New()
	transport.Pool.Base.DialContext = dialer.DialContext
	transport.Pool.Base.Proxy = nil // The guard would see only the proxy's address.
	transport.Capped.MaxBody = 1 << 20
	return transport
}

// deliver posts one event. Its id lets the receiver drop a repeat, and so lets steady retry.
func deliver(ctx context.Context, client *http.Client, url, id, event string) (status string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(event))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Idempotency-Key", id)
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	return resp.Status, nil
}
