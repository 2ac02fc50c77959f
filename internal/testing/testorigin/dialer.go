package testorigin

import (
	"context"
	"net"
	"sync"
	"syscall"
)

// Dialer counts the sockets that are open at once.
type Dialer struct {
	// Next makes the connections; nil means a net.Dialer.
	Next func(ctx context.Context, network, address string) (net.Conn, error)
	// HideDescriptor makes connections look as they do on Windows.
	HideDescriptor bool

	mu         sync.Mutex
	open, peak int
}

// DialContext counts a socket from before its dial until after its Close.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	d.add(1)
	dial := d.Next
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		d.add(-1)
		return nil, err
	}
	counted := &countedConn{Conn: conn, uncount: sync.OnceFunc(func() { d.add(-1) })}
	if raw, ok := conn.(syscall.Conn); ok && !d.HideDescriptor {
		return countedSocket{counted, raw}, nil
	}
	return counted, nil
}

func (d *Dialer) add(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open += n
	d.peak = max(d.peak, d.open)
}

// Open returns the number of sockets now.
func (d *Dialer) Open() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open
}

// Peak returns the most sockets that were ever open at once.
func (d *Dialer) Peak() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.peak
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (c *countedConn) Close() error {
	defer c.uncount()
	return c.Conn.Close()
}

type countedSocket struct {
	*countedConn
	syscall.Conn
}
