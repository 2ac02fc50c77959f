package http1

import (
	"io"
	"net/http"

	"github.com/steady/steady/internal/conn"
	"github.com/steady/steady/internal/wire"
	"github.com/steady/steady/keepalive"
)

// Connect sends a CONNECT to a proxy, and returns what judge makes of the answer, whose body
// can be read until then. The origin must be silent until spoken to, as it is under TLS.
func Connect(sock *conn.Socket, base *http.Transport, req *http.Request, judge func(*http.Response) error) error {
	var header wire.Header
	if err := wire.Validate(req, &header); err != nil {
		return err
	}
	head, err := wire.AppendHead(nil, req, &header, wire.Envelope{})
	if err != nil {
		return err
	}
	if _, err := sock.Write(head); err != nil {
		return err
	}
	x := exchange{conn: &Conn{sock: sock, base: base}, in: input{sock: sock}}
	resp := &http.Response{Request: req, Body: http.NoBody}
	shape, err := x.readHead(resp)
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 && shape.Framing != keepalive.NoBody { // RFC 9110, section 9.3.6.
		resp.Body = io.NopCloser(new(wire.NewBodyReader(&x.in, shape, 0)))
	}
	return judge(resp)
}
