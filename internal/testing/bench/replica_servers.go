package main

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

const (
	replicaCount = 3
	serviceTime  = 5 * time.Millisecond
)

// behaviour is what one replica does.
type behaviour string

const (
	healthy          behaviour = "healthy"
	silent           behaviour = "silent" // drops every SYN
	unavailable      behaviour = "503"
	hanging          behaviour = "hanging"
	sometimesHanging behaviour = "sometimes-hanging"
)

type replicaAddresses struct {
	URL   string
	Hosts []string
}

// replicaCounts is what reached the replicas, all together.
type replicaCounts struct{ Requests, Handshakes int }

// runReplicas serves until the parent stops it, and then reports its counts.
func runReplicas(protocol testorigin.Protocol, first, rest behaviour) error {
	replicas, err := testorigin.NewReplicas(replicaCount)
	if err != nil {
		return err
	}
	var servers []*testorigin.Server
	for i, b := range [replicaCount]behaviour{first, rest, rest} {
		if b == silent {
			if err := replicas.Silence(i); err != nil {
				return err
			}
			continue
		}
		server, err := replicas.Serve(i, protocol, b.handler(uint64(i)))
		if err != nil {
			return err
		}
		servers = append(servers, server)
	}
	<-daemon.Ready(replicaAddresses{replicas.URL(protocol), replicas.Hosts})
	var counts replicaCounts
	for _, server := range servers {
		counts.Requests += server.Requests()
		counts.Handshakes += server.Accepted()
	}
	daemon.Report(counts)
	replicas.Close()
	return nil
}

func (b behaviour) handler(seed uint64) http.HandlerFunc {
	var mu sync.Mutex
	random, body := rand.New(rand.NewPCG(seed, 0)), records(smallSize)
	unlucky := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(100) < 2
	}
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case b == unavailable:
			w.WriteHeader(http.StatusServiceUnavailable)
		case b == hanging, b == sometimesHanging && unlucky():
			<-r.Context().Done()
			panic(http.ErrAbortHandler)
		default:
			time.Sleep(serviceTime)
			_, _ = w.Write(body)
		}
	}
}
