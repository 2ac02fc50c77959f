package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

func deadReplica(build newClient) string {
	const calls, deadline = 3, time.Second
	replicas, err := testorigin.NewReplicas(3)
	if err != nil {
		return "this scene needs Linux: " + err.Error()
	}
	defer replicas.Close()
	_, secondErr := replicas.Serve(1, testorigin.Plain, testorigin.Say("ok"))
	_, thirdErr := replicas.Serve(2, testorigin.Plain, testorigin.Say("ok"))
	if err := cmp.Or(replicas.Silence(0), secondErr, thirdErr); err != nil {
		return "this scene needs Linux: " + err.Error()
	}

	client := build(&net.Dialer{Resolver: replicas.DNS.Resolver()})
	succeeded, took := 0, []time.Duration{}
	for range calls {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), deadline)
		if body, _ := testorigin.Text(client.Do(testorigin.Get(ctx, replicas.URL(testorigin.Plain)))); body == "ok" {
			succeeded++
		}
		cancel()
		took = append(took, time.Since(began).Round(100*time.Microsecond))
	}
	return fmt.Sprintf("%d of %d calls succeeded within %v; they took %v", succeeded, calls, deadline, took)
}
