package http2_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	engine "github.com/steady/steady/internal/http2"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// dialGo connects to Go's own server, over loopback, and waits for its SETTINGS.
func dialGo(t testing.TB, handler http.HandlerFunc) *client {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	socket, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	base := new(http.Transport)
	c := open(t, engine.NewEngine(base), base, socket)
	c.await(func() bool { return c.changes > 0 })
	return c
}

func TestBodiesOfEverySizeComeBackFromGosServer(t *testing.T) {
	c := dialGo(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	var callers sync.WaitGroup
	for _, size := range []int{0, 1, 4096, 16 << 10, 16<<10 + 1, 64 << 10, 64<<10 + 1, 1 << 20, 9 << 20} {
		word := fmt.Sprint(size, " ")
		text := strings.Repeat(word, size/len(word)+1)[:size]
		for _, body := range []io.Reader{strings.NewReader(text), io.MultiReader(strings.NewReader(text))} {
			callers.Go(func() {
				got, err := c.do(request(t.Context(), http.MethodPut, body)).read()
				if err != nil || got != text {
					t.Errorf("%T of %d bytes: got %d bytes, %v", body, size, len(got), err)
				}
			})
		}
	}
	callers.Wait()
}

func TestAnUploadGoesOnAfterGosServerHasAcceptedIt(t *testing.T) {
	const size = 32 << 20
	arrived := make(chan int64)
	c := dialGo(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusAccepted)
		_ = http.NewResponseController(w).Flush()
		n, _ := io.Copy(io.Discard, r.Body)
		arrived <- n
	})
	got := c.do(post(t, strings.Repeat("x", size)))
	if got.Err != nil {
		t.Fatal(got.Err)
	}
	_ = got.Body.Close()
	Equal(t, "bytes that arrived", <-arrived, size)
}
