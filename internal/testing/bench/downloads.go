package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/download"
	"github.com/steady/steady/internal/testing/daemon"
	"github.com/steady/steady/internal/testing/testorigin"
)

const (
	childVariable = "STEADY_BENCH_CHILD"
	throttle      = 16 << 20 // bytes a second on each connection
)

// Each script fetches $URL to $DEST over $N connections, checks it against $SUM, and flushes it.
var downloaders = []struct{ name, needs, script string }{
	{"steady", "sh", childVariable + `=1 exec "$SELF" "$URL" "$DEST" "$SUM" "$N"`},
	{"aria2c", "aria2c", `aria2c -q --no-conf --file-allocation=none -x"$N" -s"$N" -k1M --checksum=sha-256="$SUM" -d "${DEST%/*}" -o "${DEST##*/}" "$URL" && sync "$DEST"`},
	{"curl", "curl", `curl -sSf -o "$DEST" "$URL" && openssl dgst -sha256 "$DEST" | grep -q "$SUM" && sync "$DEST"`},
}

// downloadAsChild runs in a process of its own, like its rivals, and prints its peak memory in KiB.
func downloadAsChild(args []string) {
	connections, _ := strconv.Atoi(args[3])
	if _, err := download.File(context.Background(), args[0], args[1], download.Options{SHA256: args[2], Connections: connections}); err != nil {
		log.Fatal(err)
	}
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fmt.Print(strings.Fields(peak)[0])
}

func (r *report) downloads(site *fixture) error {
	if err := useCores(2); err != nil {
		return err
	}
	slow, err := throttled(strings.TrimPrefix(site.URL[testorigin.Plain], "http://"))
	if err != nil {
		return err
	}
	defer slow.Close()
	r.table("Verified and flushed downloads", "download", "steady", "aria2c", "curl, then openssl", "against the better one", "steady's peak memory")
	for _, d := range []struct {
		name, server      string
		size, connections int
	}{
		{"download of 512 MiB", site.URL[testorigin.Plain], 512 << 20, 1},
		{"download of 128 MiB, 4 connections of 16 MiB/s", "http://" + slow.Addr().String(), 128 << 20, 4},
	} {
		if !r.rows.MatchString(d.name) {
			continue
		}
		name := strconv.Itoa(d.size)
		sum, err := site.AddRandomFile(name, int64(d.size))
		if err != nil {
			return err
		}
		res, peak, err := raceDownloads(filepath.Join(site.dir, "fetched"), d.connections, "URL="+d.server+"/"+name, "SUM="+sum)
		if err != nil {
			return err
		}
		seconds := func(name string) string { return figure("%.2f s", 1/res.of(name, rate)) }
		best := "aria2c"
		if res.of("curl", rate) > res.of(best, rate) || res[best] == nil {
			best = "curl"
		}
		r.row(d.name, seconds("steady"), seconds("aria2c"), seconds("curl"), "**"+times(res.ratio("steady", best, rate))+"**", figure("%.0f MiB", peak/1024))
	}
	return r.smallDownloads(site)
}

func raceDownloads(dest string, connections int, env ...string) (res result, peakKiB float64, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, 0, err
	}
	res = result{}
	for round := range min(*rounds, 7) {
		for i := range downloaders {
			d := downloaders[(i+round)%len(downloaders)]
			if _, err := daemon.Find(d.needs, ""); err != nil || d.name == "curl" && connections > 1 {
				continue
			}
			cmd := exec.Command("sh", "-c", d.script)
			cmd.Env = append(append(os.Environ(), env...), "SELF="+self, "DEST="+dest, fmt.Sprint("N=", connections))
			cmd.Stderr = os.Stderr
			began := time.Now()
			output, err := cmd.Output()
			res[d.name] = append(res[d.name], turn{rate: 1 / time.Since(began).Seconds()})
			if err := cmp.Or(err, os.Remove(dest), exec.Command("sync").Run()); err != nil {
				return nil, 0, fmt.Errorf("%s: %w", d.name, err)
			}
			peak, _ := strconv.ParseFloat(string(output), 64)
			peakKiB = max(peakKiB, peak)
		}
	}
	return res, peakKiB, nil
}

// throttled relays to address, and limits each connection. nginx's limit_rate
// would not do: it gives every request a free first second.
func throttled(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relaySlowly(client, address)
		}
	}()
	return listener, nil
}

func relaySlowly(client net.Conn, address string) {
	const step = 128 << 10
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	for range time.Tick(time.Second * step / throttle) {
		if _, err := io.CopyN(client, server, step); err != nil {
			return
		}
	}
}

func (r *report) smallDownloads(site *fixture) error {
	const name, files = "1,000 downloads of 4 KiB", 1000
	if !r.rows.MatchString(name) {
		return nil
	}
	url, dest, digest := site.URL[testorigin.Plain]+"/4k", filepath.Join(site.dir, "fetched"), sha256.Sum256(records(4<<10))
	opts, stock := download.Options{Client: steady.New().Client(), SHA256: hex.EncodeToString(digest[:])}, &http.Client{Transport: new(http.Transport)}
	res, err := r.race(load{callers: 1},
		contender{"steady", opts.Client.CloseIdleConnections, func() error {
			_, err := download.File(context.Background(), url, dest, opts)
			return err
		}},
		contender{"by hand", stock.CloseIdleConnections, func() error { return downloadByHand(stock, url, dest, digest) }})
	if err == nil {
		r.printf("\n%s, one after another, take %s: %s the speed of net/http with a hand-written hash, flush and rename, which takes no lock.\n",
			name, figure("%.2f s", files/res.of("steady", rate)), times(res.ratio("steady", "by hand", rate)))
	}
	return err
}

func downloadByHand(client *http.Client, url, dest string, want [sha256.Size]byte) error {
	data, err := testorigin.Text(client.Get(url))
	if err != nil || sha256.Sum256([]byte(data)) != want {
		return cmp.Or(err, errors.New("wrong checksum"))
	}
	file, err := os.Create(dest + ".tmp")
	if err != nil {
		return err
	}
	_, err = file.WriteString(data)
	if err := cmp.Or(err, file.Sync(), file.Close(), os.Rename(dest+".tmp", dest)); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(dest))
	if err != nil {
		return err
	}
	return cmp.Or(folder.Sync(), folder.Close())
}
