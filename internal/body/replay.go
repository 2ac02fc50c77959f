package body

import (
	"context"
	"errors"
	"io"
	"net/http"
)

var errCannotRewind = errors.New("net/http: cannot rewind body after connection loss")

// Present reports whether req carries a body.
func Present(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// Replayable reports whether req's body, if it has one, can be had again.
func Replayable(req *http.Request) bool { return !Present(req) || req.GetBody != nil }

// Discard closes the body of a request that will not be sent, as a RoundTripper must.
func Discard(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// A Replay hands a request's body from one attempt to the next, and sees to it
// that the body is closed once. It is for one goroutine. End it with [Replay.Finish].
type Replay struct {
	getBody func() (io.ReadCloser, error)

	// At most one of these is set.
	memory   memory        // each attempt reads a view of it
	unsent   io.ReadCloser // no attempt has it yet
	outgoing *Outgoing     // an attempt has it
}

// NewReplay takes over req's body.
func NewReplay(req *http.Request) Replay {
	r := Replay{getBody: req.GetBody}
	r.set(req.Body)
	return r
}

func (r *Replay) set(source io.ReadCloser) {
	r.memory, r.unsent, r.outgoing = nil, nil, nil
	if source == nil || source == http.NoBody {
		return
	}
	r.memory = inMemory(source)
	if r.memory == nil {
		r.unsent = source
	}
}

// Empty reports whether there is no body to send.
func (r *Replay) Empty() bool { return r.memory == nil && r.unsent == nil && r.outgoing == nil }

// InMemory returns the length of a body that [Replay.AppendTo] can copy.
func (r *Replay) InMemory() (length int, ok bool) {
	if r.memory == nil {
		return 0, false
	}
	return r.memory.Len(), true
}

// AppendTo appends a body that is in memory to dst. Any number of attempts may do so.
func (r *Replay) AppendTo(dst []byte) []byte { return appendUnread(dst, r.memory) }

// Stream hands the body to an engine's attempt, which must close it.
func (r *Replay) Stream() *Outgoing {
	switch {
	case r.memory != nil:
		return newOutgoing(view(r.memory))
	case r.outgoing != nil:
	case r.unsent != nil:
		r.outgoing, r.unsent = newOutgoing(r.unsent), nil
	default:
		return newOutgoing(http.NoBody)
	}
	return r.outgoing
}

// Take returns the Body for an attempt that goes to another RoundTripper.
func (r *Replay) Take() io.ReadCloser {
	switch {
	case r.Empty():
		return http.NoBody
	case r.memory != nil:
		return view(r.memory)
	}
	return r.Stream()
}

// Unread reports whether [Replay.Rewind] can do without GetBody, and so without waiting.
func (r *Replay) Unread() bool { return r.outgoing == nil || r.outgoing.unread() }

// Rewind readies the body for another attempt, and calls GetBody only if it has to.
func (r *Replay) Rewind(ctx context.Context) error {
	if r.outgoing == nil {
		return nil
	}
	if source := r.outgoing.takeBack(); source != nil {
		r.unsent, r.outgoing = source, nil
		return nil
	}
	return r.Renew(ctx)
}

// Renew closes the body, waits until it is no longer being read, and only then
// calls GetBody, which may rewind the same source. It gives up when ctx ends.
func (r *Replay) Renew(ctx context.Context) error {
	if r.Empty() {
		return nil
	}
	if r.getBody == nil {
		return errCannotRewind
	}
	if r.memory == nil {
		old := r.Stream()
		old.giveUp()
		go old.Close() // It may block behind a Read.
		select {
		case <-old.released:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return r.reopen()
}

func (r *Replay) reopen() error {
	source, err := r.getBody()
	if err == nil {
		r.set(source)
	}
	return err
}

// Consumed is closed once the attempt has read the body to its end or closed it.
// It is nil if nothing needs waiting for.
func (r *Replay) Consumed() <-chan struct{} {
	if r.outgoing == nil {
		return nil
	}
	return r.outgoing.consumed
}

// Fork returns a second body, from GetBody, for an attempt beside the current
// one. Call it only after [Replay.Consumed].
func (r *Replay) Fork() (Replay, error) {
	fork := Replay{getBody: r.getBody}
	if r.Empty() {
		return fork, nil
	}
	if r.getBody == nil {
		return fork, errCannotRewind
	}
	err := fork.reopen()
	return fork, err
}

// Finish tells that no attempt follows. With sent, the last one may have reached
// the server, and may go on reading the body until it closes it.
func (r *Replay) Finish(sent bool) {
	if r.outgoing != nil && !sent {
		r.unsent = r.outgoing.takeBack()
	}
	switch {
	case r.unsent != nil:
		_ = r.unsent.Close()
	case r.outgoing != nil:
		r.outgoing.giveUp()
	case r.memory != nil && sent:
		consume(r.memory)
	}
	r.set(nil)
}
