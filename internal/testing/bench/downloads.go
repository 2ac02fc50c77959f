package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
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

// Each script fetches $URL to $DEST over $N connections, checks it against $SUM, and flushes it.
var downloadScripts = map[string]string{
	ours:     roleVariable + `=download exec "$SELF" -cpuprofile="$PROFILE" "$URL" "$DEST" "$SUM" "$N"`,
	"aria2c": `aria2c -q --no-conf --file-allocation=none -x"$N" -s"$N" -k1M --checksum=sha-256="$SUM" -d "${DEST%/*}" -o "${DEST##*/}" "$URL" && sync "$DEST"`,
	"curl":   `curl -sSf -o "$DEST" "$URL" && openssl dgst -sha256 "$DEST" | grep -q "$SUM" && sync "$DEST"`,
}

// largeDownload is one file, fetched by each program in a process of its own.
type largeDownload struct {
	name              string
	size, connections int
	server            func(*fixture) string
	rivals            []string // curl has no parallel ranges, and aria2c no HTTP/2
}

var largeDownloads = []largeDownload{
	{"512 MiB", 512 << 20, 1, func(f *fixture) string { return f.nginx.URL[testorigin.Plain] }, []string{"aria2c", "curl"}},
	{"128 MiB, 4 connections of 16 MiB/s", 128 << 20, 4, func(f *fixture) string { return f.urls.Throttled }, []string{"aria2c"}},
	{"192 MiB over HTTP/2, 50 ms away", largeSize, 1, func(f *fixture) string { return f.urls.Distant[nginxServer] }, []string{"curl"}},
}

// runDownload fetches one file, and prints the peak memory of its process in KiB.
func runDownload(args []string) error {
	connections, _ := strconv.Atoi(args[3])
	_, err := profiled(func() (struct{}, error) {
		_, err := download.File(context.Background(), args[0], args[1], download.Options{SHA256: args[2], Connections: connections})
		return struct{}{}, err
	})
	status, _ := os.ReadFile("/proc/self/status")
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	fmt.Print(strings.Fields(peak)[0])
	return err
}

const byHand = "net/http by hand"

func (b *bench) downloadTable() table {
	t := table{
		key: "downloads", title: "Verified and flushed downloads", labels: 1,
		columns: []string{"download", "steady", "aria2c", "curl, then openssl", byHand, "against the best", "floor", "steady's peak memory"},
	}
	line := func(name string, res result, files, floor float64, memory string) [][]string {
		cells, best := []string{name}, ""
		for _, peer := range []string{ours, "aria2c", "curl", byHand} {
			cells = append(cells, figure("%.2f s", files/res.of(peer, rate)))
			if peer != ours && res[peer] != nil && (best == "" || res.of(peer, rate) > res.of(best, rate)) {
				best = peer
			}
		}
		speed := res.ratio(ours, best, rate)
		return [][]string{append(cells, bold(times(speed)), target(speed, floor), memory)}
	}
	for _, d := range largeDownloads {
		t.rows = append(t.rows, row{d.name, func() ([][]string, error) {
			res, peakKiB, err := b.raceDownloads(d)
			return line(d.name, res, 1, 0, figure("%.0f MiB", peakKiB/1024)), err
		}})
	}
	const small = "1,000 files of 4 KiB, one after another"
	t.rows = append(t.rows, row{small, func() ([][]string, error) {
		res, err := b.raceSmallDownloads()
		return line(small, res, 1000, 1, absent), err
	}})
	return t
}

func (b *bench) raceDownloads(d largeDownload) (res result, peakKiB float64, err error) {
	file, dest := fmt.Sprint(d.size>>20, "m"), filepath.Join(b.dir, "fetched")
	sum, sumErr := b.noise(file, d.size)
	self, selfErr := os.Executable()
	if err := cmp.Or(sumErr, selfErr, useCores(2)); err != nil {
		return nil, 0, err
	}
	env := append(os.Environ(), "SELF="+self, "PROFILE="+*profile, "URL="+d.server(b.fixture)+"/"+file, "DEST="+dest, "SUM="+sum,
		fmt.Sprint("N=", d.connections), "CURL_CA_BUNDLE="+b.nginx.Certificate, "SSL_CERT_FILE="+b.nginx.Certificate, "SSL_CERT_DIR="+os.DevNull)
	var programs []string
	for _, name := range append([]string{ours}, d.rivals...) {
		if _, err := daemon.Find(name, ""); (err == nil || name == ours) && b.peers.MatchString(name) {
			programs = append(programs, name)
		}
	}
	res = result{}
	for round := range min(*rounds, slowRounds) {
		for i := range programs {
			name := programs[(i+round)%len(programs)]
			cmd := exec.Command("sh", "-c", downloadScripts[name])
			cmd.Env, cmd.Stderr = env, os.Stderr
			began := time.Now()
			output, err := cmd.Output()
			res[name] = append(res[name], turn{rate: 1 / time.Since(began).Seconds()})
			if err := cmp.Or(err, os.Remove(dest), exec.Command("sync").Run()); err != nil {
				return nil, 0, fmt.Errorf("%s: %w", name, err)
			}
			peak, _ := strconv.ParseFloat(string(output), 64)
			peakKiB = max(peakKiB, peak)
		}
	}
	return res, peakKiB, nil
}

// raceSmallDownloads gives each file a new name, since steady fetches nothing where the right file stands already.
func (b *bench) raceSmallDownloads() (result, error) {
	folder, err := os.MkdirTemp(b.dir, "small")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	var files int
	dest := func() string {
		files++
		return filepath.Join(folder, strconv.Itoa(files))
	}
	url, digest := b.nginx.URL[testorigin.Plain]+"/4k", sha256.Sum256(records(4<<10))
	opts, plain := download.Options{Client: steady.New().Client(), SHA256: hex.EncodeToString(digest[:])}, &http.Client{Transport: new(http.Transport)}
	return b.race(load{callers: 1, bothCores: true},
		contender{ours, opts.Client.CloseIdleConnections, func() error {
			_, err := download.File(context.Background(), url, dest(), opts)
			return err
		}},
		contender{byHand, plain.CloseIdleConnections, func() error { return downloadByHand(plain, url, dest(), digest) }})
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
