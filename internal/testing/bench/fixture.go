package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/nginx"
	"github.com/steady/steady/internal/testing/testorigin"
)

const (
	smallSize = 120
	apiSize   = 2 << 10
	jsonSize  = 20 << 10
	largeSize = 192 << 20
	largeFile = "192m"
)

var onSecondCore = []string{"taskset", "-c", "1"}

// fixture is nginx and the Go servers, on the second core, with the files that the loads ask for.
type fixture struct {
	dir     string
	nginx   *nginx.Server
	servers *daemon.Child
	urls    serverURLs
	sums    map[string]string // of the files of noise that are written so far
}

func startFixture() (_ *fixture, err error) {
	f := &fixture{sums: map[string]string{}}
	if f.dir, err = os.MkdirTemp("", "steady-bench"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	if f.nginx, err = nginx.Start(f.dir, nginxConfig()); err != nil {
		return nil, err
	}
	if f.servers, err = startChild("servers", &f.urls, f.nginx.URL[testorigin.Plain], f.nginx.URL[testorigin.HTTP2]); err != nil {
		return nil, err
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(records(jsonSize))
	err = zipper.Close()
	for name, data := range map[string][]byte{
		"json.gz": zipped.Bytes(), "chunked": records(4 << 10), "4k": records(4 << 10), "32k": records(32 << 10), "1m": records(1 << 20),
	} {
		err = cmp.Or(err, os.WriteFile(filepath.Join(f.nginx.Root, name), data, 0o600))
	}
	return f, err
}

func nginxConfig() nginx.Config {
	answer := func(size int, fields ...field) string {
		var text strings.Builder
		for _, f := range fields {
			fmt.Fprintf(&text, "add_header %s '%s'; ", f.name, f.value)
		}
		return fmt.Sprintf("%sreturn 200 '%s';", &text, records(size))
	}
	return nginx.Config{
		Launcher: onSecondCore,
		HTTP:     "keepalive_requests 1000000000; open_file_cache max=100; default_type application/json; tcp_nopush on;",
		// Over HTTP/2, "return" cuts an upload short. A mirror makes nginx read all of it first.
		Locations: `location /small { ` + answer(smallSize) + ` }
			location /fields { ` + answer(smallSize, manyFields("X-Answer")...) + ` }
			location /api { add_header X-Request-Id $http_x_request_id; ` + answer(apiSize, apiResponseFields...) + ` }
			location /upload { client_body_buffer_size 2m; mirror /small; empty_gif; error_page 405 = /small; }
			location /moved { absolute_redirect off; return 302 /small; }
			location /json { gzip_static on; gzip_proxied any; }
			location /chunked { ssi on; ssi_types *; sendfile off; }`,
	}
}

// startChild runs this program in role on the second core, and decodes its greeting into ready.
func startChild[T any](role string, ready *T, args ...string) (*daemon.Child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := append(append([]string{"env", roleVariable + "=" + role}, onSecondCore...), self)
	return daemon.StartChild(append(command, args...), ready)
}

// noise has nginx serve size random bytes under name, and returns their SHA-256.
func (f *fixture) noise(name string, size int) (sum string, err error) {
	if f.sums[name] == "" {
		f.sums[name], err = f.nginx.AddRandomFile(name, int64(size))
	}
	return f.sums[name], err
}

func (f *fixture) url(l load) string {
	switch {
	case l.distant:
		return f.urls.Distant[l.server]
	case l.server == goServer:
		return f.urls.Go[l.protocol]
	}
	return f.nginx.URL[l.protocol]
}

func (f *fixture) close() {
	if f.servers != nil {
		f.servers.Stop()
	}
	if f.nginx != nil {
		f.nginx.Kill()
	}
	_ = os.RemoveAll(f.dir)
}

// records returns size bytes of text that compresses as an API's JSON does.
func records(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var out []byte
	for len(out) < size {
		out = fmt.Appendf(out, `{"id":%d,"name":"user-%x","active":%t,"score":%.2f},`,
			random.IntN(1e6), random.Uint32(), random.IntN(2) == 0, random.Float64()*100)
	}
	return out[:size]
}
