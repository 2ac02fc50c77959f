package http2

import "github.com/steady/steady/internal/conn"

// SkipToLastStreamID stands in for a billion requests.
func SkipToLastStreamID(opened conn.Conn) {
	c, _ := opened.(*connection)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextID = lastStreamID
}
