package soak

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

// payload is the body that belongs to a request's id.
func payload(id string, size int) []byte { return bytes.Repeat([]byte(id+";"), size/len(id)+1)[:size] }

func checksum(data []byte) string { return fmt.Sprint(crc32.ChecksumIEEE(data)) }

// dice is a seeded source that many goroutines share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func (d *dice) roll(sides int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(sides)
}

// origin answers with the request's id and a checksum, when it does not misbehave.
type origin struct {
	dice
	posts            sync.Map // the ids that it acted on
	doubled, garbled atomic.Int64
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, fault := r.URL.Query().Get("id"), o.roll(200)
	if w.Header().Set("Id", id); fault == 0 {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if r.Method == http.MethodPost {
		if _, again := o.posts.LoadOrStore(strings.Clone(id), true); again {
			o.doubled.Add(1)
		}
	}
	if upload, err := io.ReadAll(r.Body); err != nil {
		panic(http.ErrAbortHandler)
	} else if checksum(upload) != r.Header.Get("Sum") {
		o.garbled.Add(1)
	}
	size, _ := strconv.Atoi(r.URL.Query().Get("size"))
	body := payload(id, size)
	w.Header().Set("Sum", checksum(body))
	switch fault {
	case 1, 2:
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	case 3, 4: // Over HTTP/2 this is a GOAWAY.
		w.Header().Set("Connection", "close")
	case 5: // A stall.
		time.Sleep(300 * time.Millisecond)
	case 6, 7, 8:
		w = &breaking{w, o.roll(size + 1), fault}
	}
	if len(id)%2 == 0 && r.Method == http.MethodGet {
		w.Header().Set("ETag", `"`+id+`"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	} else {
		_, _ = w.Write(body)
	}
}

// breaking misbehaves after some bytes of the body.
type breaking struct {
	http.ResponseWriter
	left  int
	fault int
}

func (b *breaking) Write(p []byte) (int, error) {
	if b.left -= len(p); b.left < 0 {
		testorigin.Flush(b.ResponseWriter, string(p[:len(p)+b.left]))
		misbehave(b.ResponseWriter, b.fault)
	}
	return b.ResponseWriter.Write(p)
}

// misbehave resets, half-closes or closes the connection; over HTTP/2, it resets the stream.
func misbehave(w http.ResponseWriter, fault int) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn()
		}
		if socket, ok := conn.(*net.TCPConn); ok && fault == 6 {
			_ = socket.SetLinger(0)
		} else if ok && fault == 7 {
			_ = socket.CloseWrite()
			time.Sleep(100 * time.Millisecond)
		}
		_ = conn.Close()
	}
	panic(http.ErrAbortHandler)
}

// listen serves o at address, and returns a function that restarts the server, gracefully or not.
func (o *origin) listen(address string, proto testorigin.Protocol) (restart func(graceful bool)) {
	start := func() *http.Server {
		listener, err := net.Listen("tcp", address)
		for tries := 0; err != nil; listener, err = net.Listen("tcp", address) {
			if time.Sleep(10 * time.Millisecond); tries > 1000 { // The last listener may still be closing.
				log.Panic(err)
			}
			tries++
		}
		if proto != testorigin.Plain {
			listener = tls.NewListener(listener, testorigin.ServerTLS(map[bool]string{true: "h2", false: "http/1.1"}[proto == testorigin.HTTP2]))
		}
		server := &http.Server{Handler: o, ErrorLog: log.New(io.Discard, "", 0), IdleTimeout: 200 * time.Millisecond, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 8}}
		go server.Serve(listener) //nolint:errcheck // It ends with the restart.
		return server
	}
	server := start()
	return func(graceful bool) {
		if graceful {
			ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
			defer cancel()
			_ = server.Shutdown(ctx)
		}
		_ = server.Close()
		server = start()
	}
}
