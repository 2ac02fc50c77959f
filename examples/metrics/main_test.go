package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/steady/steady"
)

func TestTheMetricsShowAFailureAndTheScrapesOwnConnectionAndPassPromlint(t *testing.T) {
	transport := steady.New()
	server := httptest.NewServer(metricsOf(transport))
	defer server.Close()
	transport.Retry.MaxRetries = 0
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) }))
	defer failing.Close()
	if _, err := transport.Client().Head(failing.URL); err != nil {
		t.Fatal(err)
	}
	resp, err := transport.Client().Get(server.URL + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	page := string(body)
	for _, line := range []string{
		"steady_dials_total 2\n", `steady_open_connections{origin="` + server.URL + "\"} 1\n",
		`steady_retries_given_up_total{reason="exhausted"} 1`, `steady_retries_given_up_total{reason="unsafe"} 0`,
	} {
		if !strings.Contains(page, line) {
			t.Errorf("no %q in:\n%s", line, page)
		}
	}
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
