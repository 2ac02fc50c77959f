package fault_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/fault"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestAnErrorMeansTheSameHoweverItIsWrapped(t *testing.T) {
	dial := func(cause error) error { return &net.OpError{Op: "dial", Addr: new(net.TCPAddr), Err: cause} }
	refused := http2.StreamError{Code: http2.ErrCodeRefusedStream}
	for _, c := range []struct {
		err             error
		network, unsent bool
	}{
		{errors.New("anything"), false, false},
		{context.Canceled, false, false},
		{fault.ErrStalled, true, false},
		{fault.ErrNoCloseNotify, true, false},
		{fault.Transient(errors.New("lost")), true, false},
		{fault.MarkUnsent(errors.New("not processed")), true, true},
		{fault.Final(&url.Error{Err: io.EOF}), false, false},
		{refused, true, true},
		{fault.FromBody(refused), true, false},
		{http2.StreamError{Code: http2.ErrCodeInternal}, true, false},
		{http2.StreamError{Code: http2.ErrCodeProtocol}, false, false},
		{http2.StreamError{Code: http2.ErrCodeHTTP11Required}, false, false},
		{dial(syscall.ECONNREFUSED), true, true},
		{dial(context.DeadlineExceeded), true, true},
		{dial(syscall.EPERM), false, true},
		{dial(errors.New("a guard's refusal")), false, true},
		{dial(&net.DNSError{IsNotFound: true}), false, true},
		{&net.OpError{Op: "dial", Err: errors.New("a dialer's own failure")}, true, true},
	} {
		for _, err := range []error{c.err, fmt.Errorf("middleware: %w", c.err), &url.Error{Op: "Get", Err: c.err}} {
			Equal(t, fmt.Sprint("network, unsent: ", err), []bool{fault.Network(err), fault.Unsent(err)}, []bool{c.network, c.unsent})
		}
	}
}

// These errors have no type, so this is where a change in their text shows.
func TestWhatAnHTTPTransportSaysOfHTTP2IsUnderstood(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(f *Frames, stream uint32) error
		unsent bool
	}{
		"a reset":               {func(f *Frames, stream uint32) error { return f.WriteRSTStream(stream, http2.ErrCodeInternal) }, false},
		"GOAWAY before it":      {func(f *Frames, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeInternal, nil) }, true},
		"GOAWAY after it, shut": {func(f *Frames, stream uint32) error { return f.WriteGoAway(stream, http2.ErrCodeNo, nil) }, false},
	} {
		server := Script(t, HTTP2, func(conn *Conn) {
			f := conn.HTTP2()
			stream, _ := f.Request()
			_ = c.answer(f, stream)
			_ = conn.Raw.CloseWrite()
			conn.AwaitClose()
		})
		_, err := Base().RoundTrip(Post(t.Context(), server.URL, "pay"))
		Equal(t, fmt.Sprint(name, ": ", err), []bool{fault.Network(err), fault.Unsent(err)}, []bool{true, c.unsent})
	}
}
