package redirect_test

import (
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/steady/steady/redirect"
)

func ExampleRefusal() {
	server := httptest.NewServer(http.RedirectHandler("https://elsewhere.example/", http.StatusFound))
	defer server.Close()

	client := &http.Client{Transport: &redirect.Transport{Policy: redirect.SameHost(3)}}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	target, _ := redirect.Location(resp)
	fmt.Println(resp.StatusCode, target, errors.Is(redirect.Refusal(resp), redirect.ErrPolicy))
	// Output: 302 https://elsewhere.example/ true
}

func ExampleTransport_logger() {
	server := httptest.NewServer(http.RedirectHandler("https://elsewhere.example/", http.StatusFound))
	defer server.Close()

	onlyTarget := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.LevelKey || a.Key == "target" {
			return a
		}
		return slog.Attr{}
	}
	transport := redirect.New(nil)
	transport.Logger = slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: onlyTarget}))
	resp, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	defer resp.Body.Close()
	// Output: level=WARN target=https://elsewhere.example:443
}
