package soak

import (
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	"github.com/steady/steady/internal/testing/testorigin"
)

var replicaHosts = []string{"127.0.0.2", "127.0.0.3", "127.0.0.4"}

// The outages of a replica.
const (
	frozen        fault = "frozen and thawed"
	killed        fault = "killed and started again"
	frozenAndDead fault = "frozen and then replaced"
)

var outages = []fault{frozen, killed, frozenAndDead}

// runReplicas puts three nginx processes before one backend that never fails, and takes one of them down at a time.
func runReplicas(b *backend, dir string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	upstream := testorigin.Serve(listener, testorigin.Plain, b.ServeHTTP)
	free, err := daemon.FreeAddresses(len(protocols))
	if err != nil {
		return err
	}
	onHost := func(host string) (addresses []string) {
		for _, address := range free {
			_, port, _ := net.SplitHostPort(address)
			addresses = append(addresses, net.JoinHostPort(host, port))
		}
		return addresses
	}
	var replicas []*nginx.Server
	for _, host := range replicaHosts {
		if err := os.Mkdir(filepath.Join(dir, host), 0o700); err != nil {
			return err
		}
		replica, err := nginx.Start(filepath.Join(dir, host), nginx.Config{Addresses: onHost(host), Locations: passTo(upstream.URL)})
		if err != nil {
			return err
		}
		defer replica.Kill()
		replicas = append(replicas, replica)
	}
	var origins []origin
	for i, address := range onHost(testorigin.ReplicaName) {
		origins = append(origins, origin{protocols[i], address})
	}

	// Clients prefer the first address, so most outages are its own. In time, each kind gets to each replica.
	victims, turn := []int{0, 0, 0, 1, 2}, 0
	return disrupt(servers{Origins: origins, Faults: outages}, func() error {
		time.Sleep(time.Second)
		outage, replica := outages[turn%len(outages)], replicas[victims[turn%len(victims)]]
		turn++
		b.count(outage)
		return takeDown(replica, outage)
	})
}

func takeDown(replica *nginx.Server, outage fault) error {
	if outage == killed {
		replica.Kill()
	} else if err := replica.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	time.Sleep(1500 * time.Millisecond)
	if outage == frozen {
		return replica.Signal(syscall.SIGCONT)
	}
	return replica.Restart()
}
