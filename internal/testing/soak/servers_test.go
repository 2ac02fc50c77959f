package soak

import (
	"fmt"
	"os"
	"testing"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

// scenario is a set of servers. They run in a process of their own, so that the
// goroutines, descriptors and heap of the test's process are the client's alone.
type scenario string

const (
	faultyServers scenario = "faulty"
	nginxReplicas scenario = "replicas"
)

var protocols = []testorigin.Protocol{testorigin.Plain, testorigin.TLS, testorigin.HTTP2}

type origin struct {
	Protocol testorigin.Protocol
	Address  string
}

func (o origin) url() string { return o.Protocol.Scheme() + "://" + o.Address }

// servers is the test's view of a scenario that runs.
type servers struct {
	Origins []origin
	Faults  []fault // that even a short soak must meet
	process *daemon.Child
}

func startServers(t *testing.T, name scenario) *servers {
	s := new(servers)
	process, err := daemon.StartChild([]string{os.Args[0], "-servers=" + string(name), fmt.Sprint("-seed=", *seed), fmt.Sprint("-long=", *long), t.TempDir()}, s)
	testorigin.WantIs(t, err, nil)
	t.Cleanup(process.Stop)
	s.process = process
	return s
}

func (s *servers) stop(t *testing.T) serverReport {
	report, err := daemon.Collect[serverReport](s.process)
	testorigin.WantIs(t, err, nil)
	return report
}

// runServers serves, and causes trouble, until the test stops it.
func runServers(name scenario, dir string) error {
	run := runFaultyServers
	if name == nginxReplicas {
		run = runReplicas
	}
	b := newBackend()
	if err := run(b, dir); err != nil {
		return err
	}
	daemon.Report(b.report())
	return nil
}

// disrupt greets the test, and then calls trouble again and again until the test stops the servers.
func disrupt(s servers, trouble func() error) error {
	for stopped := daemon.Ready(s); ; {
		select {
		case <-stopped:
			return nil
		default:
		}
		if err := trouble(); err != nil {
			return err
		}
	}
}
