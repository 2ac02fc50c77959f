// Package daemon runs a real server program on loopback, for tests and benchmarks.
package daemon

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"time"
)

// ErrMissing is matched by the error for a program that is not installed.
var ErrMissing = errors.New("not installed")

// Find returns the path of program. hint tells how to get it.
func Find(program, hint string) (string, error) {
	for _, name := range []string{program, "/usr/sbin/" + program} { // Debian keeps servers off a user's PATH.
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w: %s", program, ErrMissing, hint)
}

// FreeAddresses returns n different loopback addresses that nothing listens on. They lie
// below the ports of outgoing connections, so none can take one while its server restarts.
func FreeAddresses(n int) ([]string, error) {
	const lowestPort, ports, mostFailures = 10_000, 22_000, 100
	var addresses []string
	for failures := 0; len(addresses) < n; {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", lowestPort+rand.IntN(ports)))
		if err != nil {
			failures++
			if failures == mostFailures {
				return nil, err
			}
			continue
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// Process is a running server.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs command with its output in logPath, and returns once it listens on address.
func Start(command []string, logPath, address string) (*Process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
	}()
	giveUp := time.AfterFunc(2*time.Minute, p.Kill)
	defer giveUp.Stop()
	for {
		if conn, err := net.Dial("tcp", address); err == nil {
			return p, conn.Close()
		}
		select {
		case <-p.exited:
			output, _ := os.ReadFile(logPath)
			return nil, fmt.Errorf("%s did not start:\n%s", command[0], output)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill ends the process without warning, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}
