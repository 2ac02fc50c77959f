package interop

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/nginx"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
	"github.com/steady/steady/retry"
)

func eachPort(t *testing.T, config nginx.Config, test func(t *testing.T, proto Protocol, url string, server *nginx.Server)) {
	Each(t, func(t *testing.T, proto Protocol) {
		t.Parallel()
		server := startNginx(t, config)
		test(t, proto, server.URL[proto], server)
	})
}

func TestNginxConnectionsAreReused(t *testing.T) {
	eachPort(t, nginx.Config{Locations: `return 200 "$connection_requests $server_protocol";`}, func(t *testing.T, proto Protocol, url string, _ *nginx.Server) {
		_, client := newClient(t)
		for _, count := range []string{"1", "2", "3"} {
			Want(t, 200, count+map[bool]string{true: " HTTP/2.0", false: " HTTP/1.1"}[proto == HTTP2])(client.Get(url))
		}
	})
}

func TestNginxSeesNoMoreConnectionsThanTheLimit(t *testing.T) {
	eachPort(t, nginx.Config{HTTP: "http2_max_concurrent_streams 2;", Locations: `return 200 $connection;`}, func(t *testing.T, _ Protocol, url string, _ *nginx.Server) {
		transport, client := newClient(t)
		dialer := new(Dialer)
		transport.Pool.Base.DialContext, transport.Pool.MaxConnections = dialer.DialContext, 6
		serials := map[string]bool{}
		for _, serial := range many(t, 100, 5, func() (*http.Response, error) { return client.Get(url) }) {
			serials[serial] = true
		}
		Equal(t, "within the limit", dialer.Peak() <= 6 && len(serials) <= 6, true)
		Equal(t, "some waited", transport.Pool.Stats().Waits > 0, true)
	})
}

// many makes calls from several callers at once, and returns the bodies. Each must be a 200.
func many(t *testing.T, callers, each int, call func() (*http.Response, error)) []string {
	bodies := make([]string, callers*each)
	together(t, callers, func(caller int) error {
		for i := range each {
			resp, err := call()
			body, err := Text(resp, err)
			if err != nil || resp.StatusCode != 200 {
				return fmt.Errorf("got %v, %w", resp, err)
			}
			bodies[caller*each+i] = body
		}
		return nil
	})
	return bodies
}

func TestNginxsKeepAliveTimeoutCostsNoPOST(t *testing.T) {
	eachPort(t, nginx.Config{HTTP: "keepalive_timeout 100ms;", Locations: `return 200 $connection_requests;`}, func(t *testing.T, _ Protocol, url string, _ *nginx.Server) {
		_, client := newClient(t)
		for range 3 {
			Want(t, 200, "1")(client.Do(Post(retry.Disable(t.Context()), url, "pay")))
			time.Sleep(300 * time.Millisecond) // nginx's clock is real.
		}
	})
}

func TestNginxsRequestLimitCostsNoPOST(t *testing.T) {
	eachPort(t, nginx.Config{HTTP: "keepalive_requests 5;", Locations: `location / { return 200; }`}, func(t *testing.T, _ Protocol, url string, _ *nginx.Server) {
		transport, client := newClient(t)
		many(t, 24, 20, func() (*http.Response, error) { return client.Do(Post(retry.Disable(t.Context()), url, "pay")) })
		Equal(t, "nginx ended connections", transport.Pool.Stats().Dials >= 480/5, true)
	})
}

func TestNginxRedirects(t *testing.T) {
	locations := `location /here { return 302 /there; } location /there { return 200 "$request_method $http_authorization"; }
		location /away { return 301 $scheme://localhost:$server_port/there; }`
	eachPort(t, nginx.Config{Locations: locations}, func(t *testing.T, _ Protocol, url string, _ *nginx.Server) {
		_, client := newClient(t)
		Want(t, 200, "PUT token")(client.Do(NewRequest(t.Context(), "PUT", url+"/here", strings.NewReader("x"), "Authorization", "token")))
		WantIs(t, redirect.Refusal(Open(t)(client.Get(url+"/away"))), redirect.ErrPolicy)
	})
}

func TestNginxGzip(t *testing.T) {
	eachPort(t, nginx.Config{HTTP: "gzip on; gzip_types text/plain;"}, func(t *testing.T, _ Protocol, url string, server *nginx.Server) {
		transport, client := newClient(t)
		for _, lines := range []int{10, 200_000} {
			text := strings.Repeat("a line of text\n", lines)
			WantIs(t, os.WriteFile(filepath.Join(server.Root, "text"), []byte(text), 0o600), nil)
			Equal(t, "was compressed", Want(t, 200, text)(client.Get(url+"/text")).Uncompressed, true)
		}
		Equal(t, "dials", transport.Pool.Stats().Dials, 1)
	})
}

func TestNginxs429FromLimitReqIsRetried(t *testing.T) {
	config := nginx.Config{
		HTTP:      "limit_req_zone $server_port zone=all:1m rate=1r/s; limit_req_status 429;",
		Locations: "limit_req zone=all; add_header Retry-After 1 always; location / { empty_gif; }",
	}
	eachPort(t, config, func(t *testing.T, _ Protocol, url string, _ *nginx.Server) {
		_, client := newClient(t)
		ctx, tracker := retry.Track(t.Context())
		var statuses []int
		for _, req := range []*http.Request{Get(ctx, url), Get(retry.Disable(ctx), url), Get(ctx, url)} {
			resp := Open(t)(client.Do(req))
			_, _ = io.Copy(io.Discard, resp.Body)
			statuses = append(statuses, resp.StatusCode)
		}
		Equal(t, "statuses", statuses, []int{200, 429, 200})
		Equal(t, "Retry-After was honoured", tracker.Paused() >= time.Second, true)
	})
}
