package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// load is one kind of traffic. Zero fields mean a small plain GET to nginx, from 32 callers with a limit of 32 connections.
type load struct {
	name        string
	floor, goal float64 // for steady's rate against the other's; 0 means none

	server               server
	protocol             testorigin.Protocol
	path                 string
	size                 int // of the response's body, as the caller reads it
	callers, connections int
	upload               int     // bytes to POST
	uploadFile           bool    // from the file "1m", not from memory
	fields               []field // of the request
	numbered             bool    // each request also has an X-Request-Id of its own
	origins              int
	timeout              time.Duration // http.Client.Timeout
	deadline             time.Duration // of each request's context
	oneShot, proxied     bool
	bothCores            bool
	defaults             bool // the client is an empty http.Client
	distant              bool // each turn is one call by a new client, through the relay that adds a round trip
}

// server is a program that answers a load.
type server string

const (
	nginxServer server = "nginx"
	goServer    server = "Go"
)

type field struct{ name, value string }

// The first loads over HTTP/1.1 are judged together, by their geometric mean.
const (
	headlineLoads = 4
	headlineFloor = 1.4
	headlineGoal  = 2
)

var http1Loads = []load{
	{name: "small GET"},
	{name: "small GET over TLS", protocol: testorigin.TLS},
	{name: "small POST", upload: 200},
	{name: "300 callers on 6 connections", callers: 300, connections: 6},
	{name: "150 callers, a 35 ms upstream, default settings", floor: 0.97, server: goServer, path: "/slow", callers: 150, defaults: true},
	{name: "one redirect", path: "/moved"},
	{name: "32 KiB body", path: "/32k", size: 32 << 10},
	{name: "a deadline on each request", deadline: time.Minute},
	{name: "Client.Timeout set", timeout: time.Minute},
	{name: "gzipped JSON, 20 KiB", path: "/json", size: jsonSize},
	{name: "a lone caller", callers: 1},
	{name: "1 MiB down", path: "/1m", size: 1 << 20, callers: 8},
	{name: "256 KiB up", upload: 256 << 10, callers: 8},
	{name: "a 1 MiB file up", upload: 1 << 20, uploadFile: true, callers: 8},
	{name: "a new TLS connection each", protocol: testorigin.TLS, oneShot: true, callers: 8},
	{name: "1,000 origins", origins: 1000},
	{name: "40 headers each way", path: "/fields", fields: manyFields("X-Question")},
	{name: "chunked, 4 KiB", path: "/chunked", size: 4 << 10},
	{name: "through a proxy", proxied: true},
	{name: "both cores", bothCores: true},
}

var http2Loads = []load{
	{name: "an API call", floor: 1.8, goal: 2, path: "/api", size: apiSize, fields: apiRequestFields, numbered: true},
	{name: "small GET, 24 callers", floor: 1.4, goal: 1.7, callers: 24},
	{name: "small GET, 200 callers", floor: 1.4, goal: 1.7, callers: 200},
	{name: "small POST", floor: 1.4, goal: 1.7, upload: 200},
	{name: "32 KiB body", floor: 1.2, goal: 1.4, path: "/32k", size: 32 << 10},
	{name: "1 MiB down", floor: 1, goal: 1.2, path: "/1m", size: 1 << 20, callers: 8},
	{name: "a lone caller", floor: 0.95, goal: 1.1, callers: 1},
	{name: "1 MiB up", floor: 0.95, goal: 1, path: "/upload", upload: 1 << 20, callers: 8},
	{name: "192 MiB from a cold start, 50 ms away", floor: 3, goal: 5, path: "/" + largeFile, size: largeSize, callers: 1, distant: true},
}

func (l load) bulk() bool { return !l.distant && l.size+l.upload >= 256<<10 }

func (l load) withDefaults() load {
	l.server, l.protocol = cmp.Or(l.server, nginxServer), cmp.Or(l.protocol, testorigin.Plain)
	l.path, l.size = cmp.Or(l.path, "/small"), cmp.Or(l.size, smallSize)
	l.callers = cmp.Or(l.callers, 32)
	l.connections = cmp.Or(l.connections, l.callers)
	if l.fields == nil {
		l.fields = usualFields
	}
	return l
}

var usualFields = []field{
	{"Accept", "application/json"},
	{"Authorization", "Bearer 0123456789abcdef0123456789abcdef"},
	{"X-Request-Id", "f1687d4a-0001"},
}

func manyFields(prefix string) (fields []field) {
	for i := range 40 {
		fields = append(fields, field{fmt.Sprint(prefix, "-", i), fmt.Sprint("value-of-field-", i)})
	}
	return fields
}

// apiRequestFields make 12 with the request's id.
var apiRequestFields = []field{
	{"Accept", "application/json"},
	{"Accept-Language", "en-US,en;q=0.9"},
	{"Authorization", "Bearer " + strings.Repeat("eyJhbGciOiJSUzI1NiIsImtpZCI6IjdmM2EifQ.c3ViOjQy_9-", 13)}, // 650 bytes
	{"Cache-Control", "no-cache"},
	{"Traceparent", "00-7d1c5e0a9b3f4c62a8e47f20d6b1c935-52e8a1f40c7b9d36-01"},
	{"User-Agent", "billing-service/4.12.0 (linux; amd64) go/1.26"},
	{"X-Api-Version", "2026-10-01"},
	{"X-Client-Name", "billing-service"},
	{"X-Client-Region", "eu-west-1"},
	{"X-Forwarded-For", "192.0.2.17"},
	{"X-Tenant-Id", "c41e7a52-90d3-4b8f-a6e1-3f5d2b7c8e04"},
}

// apiResponseFields make 20 with Server, Date, Content-Type, Content-Length and the request's id.
var apiResponseFields = []field{
	{"Access-Control-Allow-Origin", "*"},
	{"Access-Control-Expose-Headers", "ETag, Link, X-Request-Id"},
	{"Cache-Control", "private, max-age=60"},
	{"Content-Security-Policy", "default-src https:"},
	{"Etag", `W/"8c2f61d07ab94e35b1d8f0a2c6e97413"`},
	{"Referrer-Policy", "strict-origin-when-cross-origin"},
	{"Strict-Transport-Security", "max-age=31536000; includeSubDomains"},
	{"Vary", "Accept, Authorization"},
	{"X-Api-Version", "2026-10-01"},
	{"X-Content-Type-Options", "nosniff"},
	{"X-Frame-Options", "deny"},
	{"X-Ratelimit-Limit", "5000"},
	{"X-Ratelimit-Remaining", "4987"},
	{"X-Ratelimit-Reset", "1799070000"},
	{"X-Served-By", "api-7f9c4-eu-west-1"},
}
