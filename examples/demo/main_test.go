package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/steady/steady"
)

func TestEachSceneShowsTheDifference(t *testing.T) {
	for _, scene := range []struct {
		play        func(*http.Client) string
		stock, ours string
	}{
		{busyOnce, "503", "200 OK"},
		{redirectAway, `got "s3cret"`, "localhost is another host"},
		{oversized, "all 100 MiB", "read 64 MiB, then"},
		{crowd, "100 answers", "100 answers over 6 connections"},
	} {
		stock, ours := scene.play(&http.Client{Transport: &http.Transport{}}), scene.play(steady.New().Client())
		if !strings.Contains(stock, scene.stock) || !strings.Contains(ours, scene.ours) {
			t.Errorf("got %q and %q, want %q and %q", stock, ours, scene.stock, scene.ours)
		}
	}
}
