package testorigin

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
)

// DNS is a name server in this process. Its zero value knows no name.
type DNS struct {
	mu        sync.Mutex
	addresses map[string][]netip.Addr
	lookups   map[string]int
}

// Set makes name resolve to these IP addresses, in this order. With none, the name does not exist.
func (d *DNS) Set(name string, addresses ...string) {
	parsed := make([]netip.Addr, len(addresses))
	for i, address := range addresses {
		parsed[i] = netip.MustParseAddr(address)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.addresses == nil {
		d.addresses = make(map[string][]netip.Addr)
	}
	d.addresses[canonicalName(name)] = parsed
}

// Lookups counts the questions so far for name's IPv4 addresses. A resolver
// merges look-ups that overlap, so they count as one.
func (d *DNS) Lookups(name string) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lookups[canonicalName(name)]
}

// Resolver returns a new resolver that asks no server but d.
func (d *DNS) Resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go d.serve(server)
		return client, nil
	}}
}

// serve answers one question, framed as over TCP.
func (d *DNS) serve(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	packet := make([]byte, size)
	if _, err := io.ReadFull(conn, packet); err != nil {
		return
	}
	var query dnsmessage.Message
	if query.Unpack(packet) != nil || len(query.Questions) != 1 {
		return
	}
	packet, err := d.answer(query.ID, query.Questions[0]).Pack()
	if err != nil {
		return
	}
	_, _ = conn.Write(slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet))
}

func (d *DNS) answer(id uint16, question dnsmessage.Question) *dnsmessage.Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	name := canonicalName(question.Name.String())
	if question.Type == dnsmessage.TypeA {
		if d.lookups == nil {
			d.lookups = make(map[string]int)
		}
		d.lookups[name]++
	}
	reply := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: id, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	if len(d.addresses[name]) == 0 {
		reply.RCode = dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	for _, address := range d.addresses[name] {
		switch {
		case question.Type == dnsmessage.TypeA && address.Is4():
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: address.As4()}})
		case question.Type == dnsmessage.TypeAAAA && address.Is6():
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: address.As16()}})
		}
	}
	return reply
}

func canonicalName(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }
