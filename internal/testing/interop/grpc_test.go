package interop

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
)

type message = wrapperspb.StringValue

// startGRPC runs a grpc-go server that gives every call to handler, and returns the address.
func startGRPC(t *testing.T, handler func(grpc.ServerStream) error, options ...grpc.ServerOption) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	WantIs(t, err, nil)
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handler(stream) }))...)
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func withTLS() grpc.ServerOption { return grpc.Creds(credentials.NewTLS(ServerTLS())) }

// grpcClient speaks gRPC over any http.Client, which grpc-go's own client cannot.
func grpcClient(client *http.Client, origin string) *connect.Client[message, message] {
	return connect.NewClient[message, message](client, origin+"/test.Echo/Echo", connect.WithGRPC())
}

func echoMessages(stream grpc.ServerStream) error {
	stream.SetTrailer(metadata.Pairs("said", "all"))
	for {
		var m message
		if err := stream.RecvMsg(&m); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if m.GetValue() == "fail" {
			return status.Error(codes.NotFound, "no such thing")
		}
		if err := stream.SendMsg(&m); err != nil {
			return err
		}
	}
}

func callEcho(ctx context.Context, client *connect.Client[message, message], text string) error {
	reply, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.String(text)))
	if err == nil && (reply.Msg.GetValue() != text || reply.Trailer().Get("Said") != "all") {
		return errors.New("wrong reply or trailer")
	}
	return err
}

func TestGRPCCallsOverTLSAndPriorKnowledge(t *testing.T) {
	for scheme, options := range map[string][]grpc.ServerOption{"https": {withTLS()}, "http": nil} {
		t.Run(scheme, func(t *testing.T) {
			base := Base()
			base.Protocols = new(http.Protocols)
			base.Protocols.SetHTTP2(true)
			base.Protocols.SetUnencryptedHTTP2(true)
			client := &http.Client{Transport: base}
			transport := steady.Install(client)
			defer transport.CloseIdleConnections()
			echo := grpcClient(client, scheme+"://"+startGRPC(t, echoMessages, options...))

			for _, size := range []int{1, 100_000, 3 << 20} {
				WantIs(t, callEcho(t.Context(), echo, strings.Repeat("x", size)), nil)
			}
			Equal(t, "code of a response that has only trailers", connect.CodeOf(callEcho(t.Context(), echo, "fail")), connect.CodeNotFound)
			stream := echo.CallBidiStream(t.Context())
			for _, word := range []string{"one", "two", "three"} {
				WantIs(t, stream.Send(wrapperspb.String(word)), nil)
				reply, err := stream.Receive()
				WantIs(t, err, nil)
				Equal(t, "reply", reply.GetValue(), word)
			}
			WantIs(t, stream.CloseRequest(), nil)
			_, err := stream.Receive()
			WantIs(t, err, io.EOF)
			WantIs(t, stream.CloseResponse(), nil)
			Equal(t, "dials", transport.Pool.Stats().Dials, 1)
		})
	}
}

// grpc-go retires a connection with two GOAWAYs and a ping between them.
func TestGRPCsConnectionAgeCostsNoCall(t *testing.T) {
	transport, client := newClient(t)
	echo := grpcClient(client, "https://"+startGRPC(t, echoMessages, withTLS(), grpc.MaxConcurrentStreams(8),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 200 * time.Millisecond})))
	together(t, 8, func(int) error {
		for transport.Pool.Stats().Dials < 20 {
			if err := callEcho(t.Context(), echo, "pay"); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestGRPCHearsOfACanceledCall(t *testing.T) {
	started, ended := make(chan struct{}), make(chan error, 1)
	_, client := newClient(t)
	echo := grpcClient(client, "https://"+startGRPC(t, func(stream grpc.ServerStream) error {
		close(started)
		<-stream.Context().Done()
		ended <- stream.Context().Err()
		return nil
	}, withTLS()))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-started
		cancel()
	}()
	Equal(t, "code", connect.CodeOf(callEcho(ctx, echo, "wait")), connect.CodeCanceled)
	WantIs(t, <-ended, context.Canceled)
}

// By default grpc-go hangs up at the third ping that comes within five minutes of the last.
func TestAQuietGRPCCallOutlivesTheServersPingPolicy(t *testing.T) {
	if testing.Short() {
		t.Skip("takes 80 s")
	}
	_, client := newClient(t)
	echo := grpcClient(client, "https://"+startGRPC(t, func(stream grpc.ServerStream) error {
		select {
		case <-time.After(80 * time.Second):
		case <-stream.Context().Done():
		}
		return echoMessages(stream)
	}, withTLS()))
	result := make(chan error, 1)
	go func() { result <- callEcho(t.Context(), echo, "quiet") }()
	t.Parallel() // The call goes on while the other tests run.
	WantIs(t, <-result, nil)
}
