package interop

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"google.golang.org/protobuf/types/known/wrapperspb"

	. "github.com/steady/steady/internal/testing/testorigin"
)

// overCap is how many mebibytes a stream needs to pass the default cap on bodies.
const overCap = 70

func openAI(client *http.Client, server *Server, options ...option.RequestOption) openai.ChatCompletionService {
	return openai.NewChatCompletionService(append(options, option.WithHTTPClient(client), option.WithBaseURL(server.URL), option.WithAPIKey("test"))...)
}

var question = openai.ChatCompletionNewParams{Model: "test", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Count.")}}

func TestOpenAIStreamsEachEventAsItComes(t *testing.T) {
	words := []string{"one", "two", "three"}
	besideStock(t, func(t *testing.T, proto Protocol, client *http.Client) {
		received := make(chan struct{}, len(words))
		server := Start(t, proto, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for _, word := range words {
				Flush(w, fmt.Sprintf(`data: {"choices": [{"delta": {"content": %q}}]}`+"\n\n", word))
				select {
				case <-received:
				case <-r.Context().Done():
				}
			}
			Flush(w, "data: [DONE]\n\n")
		})
		chat := openAI(client, server)
		stream := chat.NewStreaming(t.Context(), question)
		var got []string
		for stream.Next() {
			got = append(got, stream.Current().Choices[0].Delta.Content)
			received <- struct{}{}
		}
		WantIs(t, errors.Join(stream.Err(), stream.Close()), nil)
		Equal(t, "words", got, words)
		Equal(t, "requests", server.Requests(), 1)
	}, TLS, HTTP2)
}

// rateLimiter refuses requests with 429, and a pause that only retry-after-ms gives.
type rateLimiter struct {
	refusals int

	mu       sync.Mutex
	arrivals []time.Time
}

const rateLimitPause = 1200 * time.Millisecond // Longer than either library would pause by itself.

func (l *rateLimiter) serve(w http.ResponseWriter, _ *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.arrivals = append(l.arrivals, time.Now())
	w.Header().Set("Content-Type", "application/json")
	if len(l.arrivals) > l.refusals {
		fmt.Fprint(w, `{"choices": [{"message": {"content": "one"}}]}`)
		return
	}
	w.Header().Set("Retry-After-Ms", fmt.Sprint(rateLimitPause.Milliseconds()))
	w.WriteHeader(http.StatusTooManyRequests)
	fmt.Fprint(w, `{"error": {"message": "Slow down.", "type": "rate_limit_error"}}`)
}

func (l *rateLimiter) wantPausesBetween(t *testing.T, requests int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	Equal(t, "requests", len(l.arrivals), requests)
	for i := 1; i < requests; i++ {
		if pause := l.arrivals[i].Sub(l.arrivals[i-1]); pause < rateLimitPause {
			t.Errorf("request %d came after %v, want at least %v", i+1, pause, rateLimitPause)
		}
	}
}

func TestOpenAIMakesItsOwnRetriesAndNoMore(t *testing.T) {
	besideStock(t, func(t *testing.T, proto Protocol, client *http.Client) {
		limiter := &rateLimiter{refusals: 100}
		chat := openAI(client, Start(t, proto, limiter.serve))
		_, err := chat.New(t.Context(), question)
		refusal, ok := errors.AsType[*openai.Error](err)
		if !ok {
			t.Fatalf("want the API's error, got %v", err)
		}
		Equal(t, "refusal", fmt.Sprint(refusal.StatusCode, " ", refusal.Message), "429 Slow down.")
		limiter.wantPausesBetween(t, 3)
	}, TLS, HTTP2)
}

func TestOpenAICanHandItsRetriesToSteady(t *testing.T) {
	t.Parallel()
	limiter := &rateLimiter{refusals: 1}
	_, client := newClient(t)
	chat := openAI(client, Start(t, HTTP2, limiter.serve), option.WithMaxRetries(0), option.WithHeaderDel("X-Stainless-Retry-Count"))
	answer, err := chat.New(t.Context(), question)
	WantIs(t, err, nil)
	Equal(t, "answer", answer.Choices[0].Message.Content, "one")
	limiter.wantPausesBetween(t, 2)
}

func TestConnectStreamsPastTheCap(t *testing.T) {
	const procedure = "/test.Feed/Follow"
	mebibyte := strings.Repeat("x", 1<<20)
	handler := connect.NewServerStreamHandler(procedure, func(_ context.Context, _ *connect.Request[message], stream *connect.ServerStream[message]) error {
		for range overCap {
			if err := stream.Send(wrapperspb.String(mebibyte)); err != nil {
				return err
			}
		}
		return nil
	}, connect.WithCompressMinBytes(2<<20))

	for name, options := range map[string][]connect.ClientOption{
		"Connect": nil, "Connect with JSON": {connect.WithProtoJSON()}, "gRPC": {connect.WithGRPC()}, "gRPC-Web": {connect.WithGRPCWeb()},
	} {
		t.Run(name, func(t *testing.T) {
			besideStock(t, func(t *testing.T, proto Protocol, client *http.Client) {
				server := Start(t, proto, handler.ServeHTTP)
				stream, err := connect.NewClient[message, message](client, server.URL+procedure, options...).CallServerStream(t.Context(), connect.NewRequest(new(message)))
				WantIs(t, err, nil)
				intact := 0
				for stream.Receive() && stream.Msg().GetValue() == mebibyte {
					intact++
				}
				WantIs(t, errors.Join(stream.Err(), stream.Close()), nil)
				Equal(t, "messages, requests", []int{intact, server.Requests()}, []int{overCap, 1})
			}, TLS, HTTP2)
		})
	}
}
