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

	"github.com/steady/steady/internal/testing/nginx"
)

const (
	smallSize  = 120
	jsonSize   = 20 << 10
	manyFields = 40
)

// fixture is nginx on the second core, with the files that the loads ask for.
type fixture struct {
	*nginx.Server
	dir string
}

func startSite() (*fixture, error) {
	dir, err := os.MkdirTemp("", "steady-bench")
	if err != nil {
		return nil, err
	}
	var fields strings.Builder
	for i := range manyFields {
		fmt.Fprintf(&fields, "add_header X-Answer-%d value-of-field-%d; ", i, i)
	}
	small := fmt.Sprintf("return 200 '%s';", records(smallSize))
	f := &fixture{dir: dir}
	f.Server, err = nginx.Start(dir, nginx.Config{
		Launcher: []string{"taskset", "-c", "1"},
		HTTP:     "keepalive_requests 1000000000; open_file_cache max=100; default_type application/json; tcp_nopush on;",
		Site: `location /small { ` + small + ` }
			location /fields { ` + fields.String() + small + ` }
			location /moved { absolute_redirect off; return 302 /small; }
			location /json { gzip_static on; gzip_proxied any; }
			location /chunked { ssi on; ssi_types *; sendfile off; }`,
	})
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write(records(jsonSize))
	err = zipper.Close()
	for name, data := range map[string][]byte{
		"json.gz": zipped.Bytes(), "chunked": records(4 << 10), "4k": records(4 << 10), "32k": records(32 << 10), "1m": records(1 << 20),
	} {
		err = cmp.Or(err, os.WriteFile(filepath.Join(f.Root, name), data, 0o600))
	}
	if err != nil {
		f.close()
	}
	return f, err
}

func (f *fixture) close() {
	f.Kill()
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
