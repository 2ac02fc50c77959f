package body

import (
	"context"
	"io"
	"time"
)

// probeTimeout is how long net/http waits to learn whether a body is empty.
const probeTimeout = 200 * time.Millisecond

// DropIfEmpty reads one byte ahead, and closes and forgets a body that soon proves empty.
func (r *Replay) DropIfEmpty(ctx context.Context) {
	if r.memory != nil && r.memory.Len() > 0 { // Its first byte goes ahead all the same, as in net/http.
		r.memory, r.unsent = nil, io.NopCloser(r.memory)
	} else if r.memory != nil {
		r.set(nil)
	}
	if _, done := r.unsent.(*probed); done || r.unsent == nil {
		return
	}
	b := &probed{Outgoing: newOutgoing(r.unsent), done: make(chan struct{})}
	b.giveUp()
	r.unsent = b
	go func() {
		defer close(b.done)
		first := make([]byte, 1)
		n, err := b.Outgoing.Read(first)
		b.first, b.err = first[:n], err
	}()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	select {
	case <-b.done:
		if len(b.first) == 0 && b.err == io.EOF {
			r.Finish(false)
		}
	case <-ctx.Done():
	}
}

// probed is a body whose first byte is being read ahead.
type probed struct {
	*Outgoing
	done  chan struct{}
	first []byte
	err   error
}

func (b *probed) Read(p []byte) (int, error) {
	<-b.done
	if len(b.first) > 0 {
		n := copy(p, b.first)
		b.first = b.first[n:]
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.Outgoing.Read(p)
}
