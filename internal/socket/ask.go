package socket

import "errors"

// ErrDirty means that the peer closed, or sent something, before it was asked.
var ErrDirty = errors.New("http: server closed idle connection")

// question is the state of one [Conn.Ask].
type question struct {
	request []byte
	batcher *Batcher
	leaving func()
	asked   bool
	n       int
	err     error
}

// Ask writes request if the connection is [Conn.Clean], and otherwise returns
// ErrDirty. It may then wait for the answer to begin: the check has just found
// the socket empty, which saves the Read that would find it so again.
// batcher may be nil. leaving is called once no batch can hold the request up any more.
func (c *Conn) Ask(request []byte, batcher *Batcher, leaving func()) (int, error) {
	c.ask = question{request: request, batcher: batcher, leaving: leaving, err: ErrDirty}
	if fd := c.bottom.fd; fd != nil && fd.bare {
		_ = fd.raw.Read(c.askStep) // If the wait fails, the next Read says why.
	} else {
		leaving()
		c.checkAndWrite()
	}
	c.ask.request = nil
	return c.ask.n, c.ask.err
}

// step runs once to write, and again when the socket has become readable. The
// check and the write must happen in here, or the poller could miss an arrival.
func (c *Conn) step(fd uintptr) (done bool) {
	q := &c.ask
	if q.asked {
		return true
	}
	q.asked = true
	empty := q.batcher != nil && q.batcher.findsEmpty(fd)
	if c.closed.Load() { // The request was canceled meanwhile, and Close waits for fd.
		return true
	}
	if q.leaving(); len(c.records) > 0 {
		c.bottom.foundEmpty = empty
		c.checkAndWrite()
		c.bottom.foundEmpty = false
	} else if empty || c.bottom.fd.empty(fd, c.scratch[:]) { // Without TLS, the descriptor in hand is all that is needed.
		q.n, q.err = c.bottom.fd.writeHeld(fd, q.request)
	}
	return q.err != nil
}

func (c *Conn) checkAndWrite() {
	if c.Clean() {
		c.ask.n, c.ask.err = c.Write(c.ask.request)
	}
}
