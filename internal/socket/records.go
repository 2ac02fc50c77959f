package socket

import "net"

// recordTracker follows the boundaries of the TLS records read through it (RFC
// 8446, section 5.1), because tls.Conn does not tell that it holds part of one.
type recordTracker struct {
	net.Conn
	header    [5]byte
	headerLen int
	bodyLeft  int
}

func (t *recordTracker) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	for data := p[:max(n, 0)]; len(data) > 0; {
		skipped := min(t.bodyLeft, len(data))
		t.bodyLeft -= skipped
		copied := copy(t.header[t.headerLen:], data[skipped:])
		data = data[skipped+copied:]
		if t.headerLen += copied; t.headerLen == len(t.header) {
			t.headerLen, t.bodyLeft = 0, int(t.header[3])<<8|int(t.header[4])
		}
	}
	return n, err
}

func (t *recordTracker) midRecord() bool { return t.headerLen > 0 || t.bodyLeft > 0 }
