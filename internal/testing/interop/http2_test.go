package interop

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

// files are what each HTTP/2 server has, by path. The largest outgrows every window.
var files = map[string]string{"/empty": "", "/small": noise(100), "/medium": noise(100_000), "/large": noise(40 << 20)}

func noise(size int) string {
	data := make([]byte, size/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return hex.EncodeToString(data)
}

func writeFiles(t *testing.T, root string) string {
	for path, content := range files {
		WantIs(t, os.WriteFile(filepath.Join(root, path), []byte(content), 0o600), nil)
	}
	return root
}

// streamLimit is how many streams a server allows at once, when it is strict.
const streamLimit = 4

// http2Servers each serve files, answer a POST to /echo with its body, and return their URL.
var http2Servers = map[string]func(*testing.T) string{
	"nginx": func(t *testing.T) string { return http2Nginx(t, "") },
	"nginx, strict": func(t *testing.T) string {
		return http2Nginx(t, fmt.Sprintf("http2_max_concurrent_streams %d; keepalive_requests 300; http2_chunk_size 1k;", streamLimit))
	},
	"Go": func(t *testing.T) string { return http2Go(t, nil) },
	"Go, strict": func(t *testing.T) string {
		return http2Go(t, &http.HTTP2Config{MaxConcurrentStreams: streamLimit, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 64 << 10, MaxEncoderHeaderTableSize: 1})
	},
	"nghttpd": func(t *testing.T) string { return startNghttpd(t, "--echo-upload") },
	"nghttpd, strict": func(t *testing.T) string {
		return startNghttpd(t, "--echo-upload", fmt.Sprint("--max-concurrent-streams=", streamLimit),
			"--padding=255", "--window-bits=12", "--header-table-size=0", "--no-content-length", "--push=/small=/medium")
	},
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func http2Nginx(t *testing.T, directives string) string {
	server := startNginx(t, nginx.Config{
		HTTP:      "large_client_header_buffers 8 16k; " + directives,
		Locations: "location /echo { proxy_pass " + Start(t, Plain, echo).URL + "; }",
	})
	writeFiles(t, server.Root)
	return server.URL[HTTP2]
}

func http2Go(t *testing.T, config *http.HTTP2Config) string {
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(writeFiles(t, t.TempDir()))))
	mux.HandleFunc("/echo", echo)
	return Start(t, HTTP2, mux.ServeHTTP, func(s *http.Server) { s.HTTP2 = config }).URL
}

func startNghttpd(t *testing.T, flags ...string) string {
	program := need(t, "nghttpd", "on Debian, run: apt-get install nghttp2-server")
	at, err := daemon.FreeAddresses(1)
	WantIs(t, err, nil)
	certificate, key, err := daemon.WriteCertificate(t.TempDir())
	WantIs(t, err, nil)
	host, port, _ := strings.Cut(at[0], ":")
	command := append([]string{program, "--address=" + host, "--htdocs=" + writeFiles(t, t.TempDir())}, flags...)
	startDaemon(t, at[0], append(command, port, key, certificate)...)
	return "https://" + at[0]
}

// http2Session is a new client and one server. Its requests are never retried, so that no retry hides a fault.
type http2Session struct {
	*http.Client
	transport *steady.Transport
	ctx       context.Context
	url       string
}

func (s http2Session) get(path string, headers ...string) (*http.Response, error) {
	return s.Do(Get(s.ctx, s.url+path, headers...))
}

func (s http2Session) wantOneConnection(t *testing.T) {
	t.Helper()
	Equal(t, "dials", s.transport.Pool.Stats().Dials, 1)
}

func TestHTTP2Servers(t *testing.T) {
	for name, start := range http2Servers {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			for name, check := range http2Checks {
				t.Run(name, func(t *testing.T) {
					transport, client := newClient(t)
					check(t, http2Session{client, transport, retry.Disable(t.Context()), url})
				})
			}
		})
	}
}

var http2Checks = map[string]func(*testing.T, http2Session){
	"bodies of every size arrive over one connection": func(t *testing.T, s http2Session) {
		for path, content := range files {
			Equal(t, "protocol", Want(t, 200, content)(s.get(path)).Proto, "HTTP/2.0")
		}
		s.wantOneConnection(t)
	},

	"HEAD and 304 have no body": func(t *testing.T, s http2Session) {
		head := Want(t, 200, "")(s.Do(NewRequest(s.ctx, http.MethodHead, s.url+"/medium", nil)))
		Want(t, 304, "")(s.get("/medium", "If-Modified-Since", head.Header.Get("Last-Modified")))
		s.wantOneConnection(t)
	},

	"uploads arrive with and without a length": func(t *testing.T, s http2Session) {
		for _, body := range []string{files["/small"], files["/medium"], files["/large"][:5<<20]} {
			Want(t, 200, body)(s.Do(Post(s.ctx, s.url+"/echo", body)))
			Want(t, 200, body)(s.Do(NewRequest(s.ctx, http.MethodPost, s.url+"/echo", &Body{Reader: strings.NewReader(body)})))
		}
		s.wantOneConnection(t)
	},

	"a head spans several frames": func(t *testing.T, s http2Session) {
		headers := []string{"Cookie", "a=1; b=2; c=3"}
		for i := range 6 {
			headers = append(headers, fmt.Sprint("X-Long-", i), files["/medium"][i*8000:][:8000])
		}
		for range 3 {
			Want(t, 200, files["/small"])(s.get("/small", headers...))
		}
	},

	"fields that HTTP/2 forbids are left out": func(t *testing.T, s http2Session) {
		Want(t, 200, files["/small"])(s.get("/small", "Connection", "keep-alive", "Keep-Alive", "timeout=5", "Proxy-Connection", "keep-alive", "Te", "gzip, trailers", "X-Padded", " value\t"))
	},

	"a cold burst of POSTs gets each its own answer": func(t *testing.T, s http2Session) {
		together(t, 50, func(caller int) error {
			for i := range 20 {
				body := strings.Repeat(fmt.Sprint(caller, "-", i, ";"), 1+i*100)
				if got, err := Text(s.Do(Post(s.ctx, s.url+"/echo", body))); err != nil || got != body {
					return cmp.Or(err, fmt.Errorf("sent %.20q, got %.20q", body, got))
				}
			}
			return nil
		})
	},

	"unread bodies block no other stream": func(t *testing.T, s http2Session) {
		var unread []*http.Response
		for range streamLimit - 1 {
			unread = append(unread, Open(t)(s.get("/large")))
		}
		Want(t, 200, files["/large"])(s.get("/large"))
		for _, resp := range unread {
			Want(t, 200, files["/large"])(resp, nil)
		}
		s.wantOneConnection(t)
	},

	"abandoned bodies leave the connection usable": func(t *testing.T, s http2Session) {
		for i := range 40 {
			ctx, cancel := context.WithCancel(s.ctx)
			resp := Open(t)(s.Do(Get(ctx, s.url+"/large")))
			var start bytes.Buffer
			_, err := io.CopyN(&start, resp.Body, 50_000)
			WantIs(t, err, nil)
			Equal(t, "the body starts right", strings.HasPrefix(files["/large"], start.String()), true)
			if i%2 == 0 {
				cancel()
			}
			_ = resp.Body.Close()
			cancel()
		}
		Want(t, 200, files["/large"])(s.get("/large"))
		s.wantOneConnection(t)
	},
}

func TestHTTP2UploadsThatExpect100Continue(t *testing.T) {
	for name, invites := range map[string]bool{"Go": true, "nghttpd": true, "nginx": false} {
		t.Run(name, func(t *testing.T) {
			transport, client := newClient(t)
			transport.Pool.Base.ExpectContinueTimeout = time.Hour
			if !invites { // Over HTTP/2, nginx just waits for the body.
				transport.Pool.Base.ExpectContinueTimeout = 10 * time.Millisecond
			}
			Want(t, 200, files["/medium"])(client.Do(Post(t.Context(), http2Servers[name](t)+"/echo", files["/medium"], "Expect", "100-continue")))
		})
	}
}

func TestHTTP2ResponseTrailersArrive(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"nginx": func(t *testing.T) string { return http2Nginx(t, "add_trailer Verdict good;") },
		"Go": func(t *testing.T) string {
			return Start(t, HTTP2, func(w http.ResponseWriter, r *http.Request) {
				Flush(w, files[r.URL.Path])
				w.Header().Set(http.TrailerPrefix+"Verdict", "good")
			}).URL
		},
		"nghttpd": func(t *testing.T) string { return startNghttpd(t, "--trailer=verdict: good") },
	} {
		t.Run(name, func(t *testing.T) {
			_, client := newClient(t)
			url := start(t)
			for _, path := range []string{"/small", "/medium"} {
				Equal(t, "trailer", Want(t, 200, files[path])(client.Get(url+path)).Trailer, http.Header{"Verdict": {"good"}})
			}
		})
	}
}

func TestHTTP2EarlyAnswersReachAnUploader(t *testing.T) {
	for name, c := range map[string]struct {
		start  func(*testing.T) string
		status int
	}{
		"nginx": {func(t *testing.T) string {
			return startNginx(t, nginx.Config{Locations: "client_max_body_size 1k;"}).URL[HTTP2]
		}, 413},
		"Go": {func(t *testing.T) string {
			return Start(t, HTTP2, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(413) }).URL
		}, 413},
		"nghttpd": {func(t *testing.T) string { return startNghttpd(t, "--early-response") }, 404},
	} {
		t.Run(name, func(t *testing.T) {
			transport, client := newClient(t)
			url := c.start(t)
			for range 3 {
				resp, err := client.Do(Post(t.Context(), url+"/missing", files["/large"]))
				_, err = Text(resp, err)
				WantIs(t, err, nil)
				Equal(t, "status", resp.StatusCode, c.status)
			}
			Equal(t, "dials", transport.Pool.Stats().Dials, 1)
		})
	}
}
