package main

import (
	"io"
	"net"
	"sync"
	"time"
)

const (
	roundTrip = 50 * time.Millisecond
	throttle  = 16 << 20 // bytes a second on each connection
	chunkSize = 128 << 10
)

// forwarder carries a connection both ways, and returns when the server's side ends.
type forwarder func(client, server net.Conn)

func relay(l net.Listener, address string, forward forwarder) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			if server, err := net.Dial("tcp", address); err == nil {
				forward(client, server)
			}
		}()
	}
}

// throttled limits what the server sends. nginx's limit_rate would not do: it gives every request a free first second.
func throttled(client, server net.Conn) {
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	for range time.Tick(time.Second * chunkSize / throttle) {
		if _, err := io.CopyN(client, server, chunkSize); err != nil {
			return
		}
	}
}

// delayed adds a round trip, and no limit on the rate.
func delayed(client, server net.Conn) {
	time.Sleep(roundTrip) // TCP's handshake.
	go copyLater(server, client)
	copyLater(client, server)
}

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// copyLater delivers each piece half a round trip after it came, and then closes dst.
func copyLater(dst io.WriteCloser, src io.Reader) {
	type piece struct {
		data *[chunkSize]byte
		size int
		due  time.Time
	}
	inFlight := make(chan piece, 4096) // More than any window of flow control.
	go func() {
		defer close(inFlight)
		for {
			data, _ := chunks.Get().(*[chunkSize]byte)
			size, err := src.Read(data[:])
			if err != nil {
				return
			}
			inFlight <- piece{data, size, time.Now().Add(roundTrip / 2)}
		}
	}()
	defer dst.Close()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = dst.Write(p.data[:p.size]) // A broken dst ends the other direction, which closes src.
		chunks.Put(p.data)
	}
}
