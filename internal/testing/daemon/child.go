package daemon

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// Child is a Go program that runs servers apart from the client under test, so that the
// client's CPU time, goroutines and heap can be measured alone. It calls [Ready] and [Report].
type Child struct {
	cmd    *exec.Cmd
	input  io.Closer
	output *json.Decoder
}

// StartChild runs command, and stores what it gives to [Ready] in greeting.
func StartChild[T any](command []string, greeting *T) (*Child, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, err
	}
	c := &Child{cmd, input, json.NewDecoder(output)}
	if err := c.output.Decode(greeting); err != nil {
		c.Stop()
		return nil, fmt.Errorf("the servers did not start: %w", err)
	}
	return c, nil
}

// Stop tells the child to end, and waits for it.
func (c *Child) Stop() {
	_ = c.input.Close()
	_ = c.cmd.Wait()
}

// Collect stops c, and returns what it gives to [Report].
func Collect[T any](c *Child) (report T, err error) {
	defer c.Stop()
	_ = c.input.Close()
	err = c.output.Decode(&report)
	return report, err
}

// Ready greets the parent. The channel is closed when the parent stops the child, or dies.
func Ready[T any](greeting T) <-chan struct{} {
	stopped := make(chan struct{})
	Report(greeting)
	go func() {
		defer close(stopped)
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return stopped
}

// Report hands a result to the parent, which notices if it does not arrive.
func Report[T any](report T) { _ = json.NewEncoder(os.Stdout).Encode(report) }
