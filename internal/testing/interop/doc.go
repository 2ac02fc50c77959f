// Package interop tests steady against real servers and other people's clients,
// all on loopback. Run it with "make interop".
package interop
