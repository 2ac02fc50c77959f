package main

import (
	"cmp"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// load is one kind of traffic. Zero fields mean a small plain GET from 32 callers on 32 connections.
type load struct {
	name  string
	floor float64 // the least acceptable rate, against net/http's

	protocol             testorigin.Protocol
	path                 string
	size                 int // of the response's body, as the caller reads it
	callers, connections int
	upload               int  // bytes to POST
	uploadFile           bool // from the file "1m", not from memory
	fields               int  // request headers beyond the usual three
	origins              int
	timeout              time.Duration // http.Client.Timeout
	oneShot, proxied     bool
	bothCores            bool
}

// headline is how many of the first loads make up the geometric mean.
const headline = 4

var loads = []load{
	{name: "small GET", floor: 1.5},
	{name: "small GET over TLS", floor: 1.5, protocol: testorigin.TLS},
	{name: "small POST", floor: 1.5, upload: 200},
	{name: "300 callers on 6 connections", floor: 1.5, callers: 300, connections: 6},
	{name: "one redirect", floor: 1.3, path: "/moved"},
	{name: "32 KiB body", floor: 1.3, path: "/32k", size: 32 << 10},
	{name: "Client.Timeout set", floor: 1.1, timeout: time.Minute},
	{name: "gzipped JSON, 20 KiB", floor: 1.2, path: "/json", size: jsonSize},
	{name: "a lone caller", floor: 1.1, callers: 1},
	{name: "1 MiB down", floor: 1, path: "/1m", size: 1 << 20, callers: 8},
	{name: "256 KiB up", floor: 1, upload: 256 << 10, callers: 8},
	{name: "a 1 MiB file up", floor: 1, upload: 1 << 20, uploadFile: true, callers: 8},
	{name: "HTTP/2", floor: 0.95, protocol: testorigin.HTTP2},
	{name: "HTTP/2, a lone caller", floor: 0.95, protocol: testorigin.HTTP2, callers: 1},
	{name: "HTTP/2, 1 MiB down", floor: 0.95, protocol: testorigin.HTTP2, path: "/1m", size: 1 << 20, callers: 8},
	{name: "a new TLS connection each", floor: 0.95, protocol: testorigin.TLS, oneShot: true, callers: 8},
	{name: "1,000 origins", floor: 1, origins: 1000},
	{name: "40 headers each way", floor: 1, path: "/fields", fields: manyFields},
	{name: "chunked, 4 KiB", floor: 1, path: "/chunked", size: 4 << 10},
	{name: "through a proxy", floor: 1, proxied: true},
	{name: "both cores", floor: 1, bothCores: true},
}

func (l load) bulk() bool { return l.size+l.upload >= 256<<10 }

func (l load) withDefaults() load {
	l.protocol, l.path, l.size = cmp.Or(l.protocol, testorigin.Plain), cmp.Or(l.path, "/small"), cmp.Or(l.size, smallSize)
	l.callers = cmp.Or(l.callers, 32)
	l.connections = cmp.Or(l.connections, l.callers)
	return l
}
