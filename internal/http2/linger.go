package http2

import (
	"time"

	"github.com/steady/steady/internal/conn"
)

// atRisk reports whether closing the socket might lose the tail of an upload that
// was all queued when its response ended, for that may have been early. It needs c.mu.
func (u *upload) atRisk() bool {
	const slack = 4 << 10 // The socket's backlog also counts TLS's framing.
	c := u.s.c
	return u.sent > largestInlineBody && (u.oneShot || c.status.Load().Draining || c.delivered()+slack < u.queuedTo)
}

// linger keeps the stream's room, and so the socket, after the upload is queued and the caller has its response.
// It lasts until the server has ended the stream and answered a ping, or the upload stalls. It needs c.mu.
func (u *upload) linger() {
	s, c := u.s, u.s.c
	if s.gotEnd {
		c.confirmUploads()
	}
	if u.lingering != nil {
		return
	}
	delivered := c.delivered()
	u.lingering = time.AfterFunc(conn.UploadStallLimit, func() {
		c.mu.Lock()
		defer c.unlock()
		before := delivered
		delivered = c.delivered()
		if !s.closed && before < min(delivered, u.queuedTo) {
			u.lingering.Reset(conn.UploadStallLimit)
		} else {
			s.cancel(conn.Abandoned, errUploadStalled)
		}
	})
}

// confirmUploads sends a ping, unless one is under way: gRPC servers hang up on several in a row. It needs c.mu.
func (c *connection) confirmUploads() {
	if c.confirming == 0 {
		c.confirming = c.out.end()
		c.out.ping(uploadPing)
	}
}

// uploadsConfirmed follows the answer to that ping. It needs c.mu.
func (c *connection) uploadsConfirmed() {
	arrived := c.confirming
	c.confirming = 0
	for _, s := range c.streams {
		switch {
		case !s.sentEnd || !s.gotEnd:
		case s.upload.queuedTo <= arrived:
			s.close(conn.Ending{Reason: conn.Finished})
		default:
			c.confirmUploads()
		}
	}
}
