package interop

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/steady/steady"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

var token = oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "secret"})

// tokenServers returns a server that redirects to the URL in its query, and
// another, which answer with the Authorization that they got.
func tokenServers(t *testing.T) (home string, other *Server) {
	show := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			w.Header().Set("Location", r.URL.RawQuery)
			w.WriteHeader(302)
			return
		}
		Say(r.Header.Get("Authorization"))(w, r)
	}
	return Start(t, Plain, show).URL, Start(t, Plain, show)
}

func underAnotherName(s *Server) string { return strings.Replace(s.URL, "127.0.0.1", "localhost", 1) }

func TestATokenFromAboveReachesNoOtherHostOrPortUnderAnyPolicy(t *testing.T) {
	home, other := tokenServers(t)
	for _, bare := range []bool{false, true} {
		for policy, statuses := range map[redirect.Policy][2]int{redirect.Never(): {302, 302}, redirect.SameHost(5): {200, 302}, redirect.AnyHost(5): {200, 200}} {
			transport, client := newClient(t)
			transport.Redirect.Policy = policy
			client.Transport = otelhttp.NewTransport(&oauth2.Transport{Source: token, Base: transport})
			if bare {
				client.CheckRedirect = nil
			}
			Want(t, 200, "Bearer secret")(client.Get(home))
			Want(t, statuses[0], "")(client.Get(home + "?" + other.URL))
			Want(t, statuses[1], "")(client.Get(home + "?" + underAnotherName(other)))
		}
	}
}

func TestAnOAuth2ClientsRedirectSendsASecondServerNothing(t *testing.T) {
	home, other := tokenServers(t)
	for _, policy := range []redirect.Policy{redirect.SameHost(10), redirect.AnyHost(10)} {
		client := oauth2.NewClient(t.Context(), token)
		transport := steady.Install(client)
		defer transport.CloseIdleConnections()
		transport.Redirect.Policy = policy
		Want(t, 200, "Bearer secret")(client.Get(home + "?/"))
		for _, away := range []string{other.URL, underAnotherName(other)} {
			refusal := redirect.Refusal(Want(t, 302, "")(client.Get(home + "?" + away)))
			Equal(t, "the refusal is explained", refusal != nil, true)
		}
	}
	Equal(t, "connections to the second server", other.Accepted(), 0)

	// A stock client hands the token over, so the servers would have shown a leak.
	Want(t, 200, "Bearer secret")(oauth2.NewClient(t.Context(), token).Get(home + "?" + other.URL))
}

func TestOtelhttpAboveSeesEachHopAndBelowEachAttempt(t *testing.T) {
	for below, spans := range map[bool]int{false: 2, true: 3} {
		var busy atomic.Bool
		server := Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case busy.CompareAndSwap(false, true):
				w.WriteHeader(503)
			case r.URL.Path == "/":
				http.Redirect(w, r, "/b", http.StatusFound)
			default:
				fmt.Fprint(w, r.Header.Get("Traceparent") != "")
			}
		})
		recorder := tracetest.NewSpanRecorder()
		traced := func(next http.RoundTripper) http.RoundTripper {
			return otelhttp.NewTransport(next, otelhttp.WithPropagators(propagation.TraceContext{}),
				otelhttp.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))))
		}
		transport, client := newClient(t)
		transport.Retry.BaseDelay = time.Millisecond
		if below {
			transport.Retry.Next = traced(transport.Pool)
		} else {
			client.Transport = traced(transport)
		}
		Want(t, 200, "true")(client.Get(server.URL))
		Equal(t, "spans", len(recorder.Ended()), spans)

		// otelhttp does not pass CloseIdleConnections on, so the call goes to the transport itself.
		transport.CloseIdleConnections()
		Equal(t, "open", transport.Pool.Stats().Open, 0)
	}
}
