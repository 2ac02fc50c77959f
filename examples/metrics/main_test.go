package main

import (
	"io"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/steady/steady"
)

func TestTheMetricsShowTheScrapesOwnConnectionAndPassPromlint(t *testing.T) {
	transport := steady.New()
	server := httptest.NewServer(metricsOf(transport))
	defer server.Close()
	resp, err := transport.Client().Get(server.URL + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	page := string(body)
	for _, line := range []string{"steady_dials_total 1\n", `steady_open_connections{origin="` + server.URL + "\"} 1\n"} {
		if !strings.Contains(page, line) {
			t.Errorf("no %q in:\n%s", line, page)
		}
	}
	if problems, err := promlint.New(strings.NewReader(page)).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}
