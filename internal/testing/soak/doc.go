// Package soak puts a client under hundreds of callers, while the servers and
// the network misbehave, and checks that nothing is lost, doubled or left
// behind. Run it with "make soak"; "go test" alone runs a short one.
package soak
