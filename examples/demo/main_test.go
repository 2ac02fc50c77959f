package main

import (
	"runtime"
	"strings"
	"testing"
)

func wantDifference(t *testing.T, play func(newClient) string, wantStock, wantOurs string) {
	t.Helper()
	stock, ours := play(stockClient), play(steadyClient)
	if !strings.Contains(stock, wantStock) || !strings.Contains(ours, wantOurs) {
		t.Errorf("got %q and %q, want %q and %q", stock, ours, wantStock, wantOurs)
	}
}

func TestEachSceneShowsTheDifference(t *testing.T) {
	wantDifference(t, plain(busyOnce), "503", "200 OK")
	wantDifference(t, plain(redirectAway), `got "s3cret"`, "localhost is another host")
	wantDifference(t, plain(oversized), "all 100 MiB", "read 64 MiB, then")
	wantDifference(t, plain(crowd), "100 answers", "100 answers over 6 connections")
}

func TestOnlySteadyGetsPastADeadReplica(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a silent address needs Linux")
	}
	wantDifference(t, deadReplica, "0 of 3 calls", "3 of 3 calls")
}
