package main

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
)

func TestAHiccupIsRetriedAndARedirectPassesThrough(t *testing.T) {
	var requests atomic.Int32
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.Redirect(w, r, "/login", http.StatusFound)
	}))
	defer backend.Close()
	target, _ := url.Parse(backend.URL)
	got := httptest.NewRecorder()
	newProxy(target).ServeHTTP(got, httptest.NewRequest(http.MethodGet, "/", nil))
	if got.Code != http.StatusFound || got.Header().Get("Location") != "/login" || requests.Load() != 2 {
		t.Errorf("got %d %v after %d requests", got.Code, got.Header(), requests.Load())
	}
}
