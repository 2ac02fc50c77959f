//go:build !linux

package conn

// Backlog returns how many written bytes the peer has yet to take, if the system can tell.
func (*Socket) Backlog() (bytes int, known bool) { return 0, false }
