package soak

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// payload is the body that belongs to a request's id.
func payload(id string, size int) []byte { return bytes.Repeat([]byte(id+";"), size/len(id)+1)[:size] }

func checksum(data []byte) string { return fmt.Sprint(crc32.ChecksumIEEE(data)) }

// fault is one way in which a server misbehaves.
type fault string

// The faults of a single response. Over HTTP/2, the last three reset the stream.
const (
	tooManyRequests fault = "429"
	unavailable     fault = "503"
	lastOnConn      fault = "Connection: close"
	stall           fault = "stall"
	reset           fault = "reset in the body"
	halfClose       fault = "half-close in the body"
	earlyClose      fault = "close in the body"
)

var responseFaults = []fault{tooManyRequests, unavailable, lastOnConn, stall, reset, halfClose, earlyClose}

// serverReport is what the servers saw go wrong, and what they did wrong themselves.
type serverReport struct {
	Doubled, Garbled int
	Faults           map[fault]int
}

// backend answers each request with its id and a checksum, and keeps the servers' report.
type backend struct {
	faults []fault // of its own responses

	mu     sync.Mutex
	random *rand.Rand
	posts  map[string]bool // the ids that it acted on
	seen   serverReport
}

func newBackend() *backend {
	return &backend{random: rand.New(rand.NewPCG(*seed, 0)), posts: map[string]bool{}, seen: serverReport{Faults: map[fault]int{}}}
}

func (b *backend) roll(sides int) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.random.IntN(sides)
}

func (b *backend) note(change func(*serverReport)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.seen)
}

func (b *backend) count(f fault) { b.note(func(r *serverReport) { r.Faults[f]++ }) }

func (b *backend) report() (report serverReport) {
	b.note(func(r *serverReport) { report = serverReport{r.Doubled, r.Garbled, maps.Clone(r.Faults)} })
	return report
}

// draw returns each of faults once in odds times, and otherwise "".
func (b *backend) draw(faults []fault, odds int) fault {
	i := b.roll(odds)
	if i >= len(faults) {
		return ""
	}
	b.count(faults[i])
	return faults[i]
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, fault := r.URL.Query().Get("id"), b.draw(b.faults, 150)
	w.Header().Set("Id", id)
	if fault == tooManyRequests {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if r.Method == http.MethodPost {
		b.note(func(r *serverReport) {
			if b.posts[id] {
				r.Doubled++
			}
			b.posts[strings.Clone(id)] = true
		})
	}
	upload, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if checksum(upload) != r.Header.Get("Sum") {
		b.note(func(r *serverReport) { r.Garbled++ })
	}
	size, _ := strconv.Atoi(r.URL.Query().Get("size"))
	body := payload(id, size)
	w.Header().Set("Sum", checksum(body))
	switch fault {
	case unavailable:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case lastOnConn: // Go's HTTP/2 server makes this a GOAWAY.
		w.Header().Set("Connection", "close")
	case stall:
		time.Sleep(300 * time.Millisecond)
	case reset, halfClose, earlyClose:
		w = &breaking{w, b.roll(size + 1), fault}
	}
	if len(id)%2 == 0 && r.Method == http.MethodGet { // These can be resumed.
		w.Header().Set("ETag", `"`+id+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	} else {
		_, _ = w.Write(body)
	}
}

// breaking breaks a response off after some bytes of its body.
type breaking struct {
	http.ResponseWriter
	left  int
	fault fault
}

func (b *breaking) Write(p []byte) (int, error) {
	if len(p) <= b.left {
		b.left -= len(p)
		return b.ResponseWriter.Write(p)
	}
	testorigin.Flush(b.ResponseWriter, string(p[:b.left]))
	if conn, _, err := http.NewResponseController(b.ResponseWriter).Hijack(); err == nil {
		hangUp(conn, b.fault)
	}
	panic(http.ErrAbortHandler)
}

func hangUp(conn net.Conn, how fault) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, _ := conn.(*net.TCPConn)
	switch how {
	case reset:
		_ = socket.SetLinger(0)
	case halfClose:
		_ = socket.CloseWrite()
		time.Sleep(100 * time.Millisecond)
	}
	_ = socket.Close()
}
