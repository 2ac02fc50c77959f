// Command legacy is a service from before steady, upgraded in one line.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/steady/steady"
)

func main() {
	steady.Install(http.DefaultClient) // The one new line.

	var requests atomic.Int32
	prices := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			http.Error(w, "restarting", http.StatusBadGateway)
			return
		}
		fmt.Fprint(w, "4.20")
	}))
	defer prices.Close()

	price, err := fetchPrice(prices.URL)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("price:", price)
}

// fetchPrice is the old code, unchanged.
func fetchPrice(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
