package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-resty/resty/v2"
	"github.com/hashicorp/go-cleanhttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/valyala/fasthttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testorigin"
)

// traffic is a load made concrete: what every peer must send, and get back.
type traffic struct {
	load
	method  string
	address string
	urls    []string
	next    atomic.Uint64
	body    []byte
	file    string
}

func (f *fixture) traffic(l load) *traffic {
	t := &traffic{load: l.withDefaults(), method: http.MethodGet, file: filepath.Join(f.nginx.Root, "1m")}
	base := f.url(t.load)
	_, t.address, _ = strings.Cut(base, "://")
	for i := range t.origins {
		t.urls = append(t.urls, fmt.Sprintf("http://h%d.test%s", i, t.path))
	}
	if t.origins == 0 {
		t.urls = []string{base + t.path}
	}
	if t.upload > 0 {
		t.method, t.body = http.MethodPost, records(t.upload)
	}
	return t
}

// context returns one request's own context.
func (t *traffic) context() (context.Context, context.CancelFunc) {
	if t.deadline > 0 {
		return context.WithTimeout(context.Background(), t.deadline)
	}
	return context.WithCancel(context.Background())
}

func (t *traffic) url() string { return t.urls[t.next.Add(1)%uint64(len(t.urls))] }

func (t *traffic) check(status int, size int64, err error) error {
	if err == nil && (status != http.StatusOK || size != int64(t.size)) {
		return fmt.Errorf("got status %d and %d bytes, want 200 and %d", status, size, t.size)
	}
	return err
}

// base returns cleanhttp's pooled transport, with the load's limits.
func (t *traffic) base() *http.Transport {
	base := cleanhttp.DefaultPooledTransport()
	base.TLSClientConfig, base.DisableKeepAlives = testorigin.ClientTLS(), t.oneShot
	base.MaxConnsPerHost, base.MaxIdleConnsPerHost, base.MaxIdleConns = t.connections, t.connections, 4000
	if t.proxied { // nginx takes a request with a whole URL, so it can play the proxy.
		base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: t.address, User: url.UserPassword("user", "password")})
	}
	if dial := base.DialContext; t.origins > 0 {
		base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) { return dial(ctx, network, t.address) }
	}
	return base
}

func (t *traffic) request(ctx context.Context) (req *http.Request, err error) {
	var body io.Reader
	if t.uploadFile {
		if body, err = os.Open(t.file); err != nil {
			return nil, err
		}
	} else if t.upload > 0 {
		body = bytes.NewReader(t.body)
	}
	if req, err = http.NewRequestWithContext(ctx, t.method, t.url(), body); err != nil {
		return nil, err
	}
	req.ContentLength = int64(t.upload)
	for _, f := range t.fields {
		req.Header.Set(f.name, f.value)
	}
	if t.numbered {
		req.Header.Set("X-Request-Id", strconv.FormatUint(rand.Uint64(), 16))
	}
	return req, nil
}

// drain is io.Copy to a plain writer, without the allocation. io.Discard would
// read in pieces of 8 KiB, which slows net/http down.
func drain(body io.Reader) (int64, error) {
	buf, _ := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(sink{}, body, buf[:])
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

type sink struct{}

func (sink) Write(p []byte) (int, error) { return len(p), nil }

// through makes a contender of a client.
func (t *traffic) through(name string, client *http.Client) contender {
	client.Timeout = t.timeout
	return contender{name, client.CloseIdleConnections, func() error {
		ctx, cancel := t.context()
		defer cancel()
		req, err := t.request(ctx)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if (resp.ProtoMajor == 2) != (t.protocol == testorigin.HTTP2) {
			return fmt.Errorf("got %s, want %s", resp.Proto, t.protocol)
		}
		size, err := drain(resp.Body)
		return t.check(resp.StatusCode, size, err)
	}}
}

// cold makes a new contender for each call.
func cold(build func() contender) contender {
	return contender{name: build().name, call: func() error {
		c := build()
		defer c.close()
		return c.call()
	}}
}

func (t *traffic) stockClient() *http.Client {
	if t.defaults {
		return new(http.Client)
	}
	return &http.Client{Transport: t.base()}
}

func (t *traffic) stock() contender { return t.through(stock, t.stockClient()) }

func (t *traffic) steadyClient() (*steady.Transport, *http.Client) {
	client := t.stockClient()
	transport := steady.Install(client)
	transport.Capped.MaxBody = max(transport.Capped.MaxBody, int64(t.size))
	return transport, client
}

func (t *traffic) steady() contender {
	_, client := t.steadyClient()
	return t.through(ours, client)
}

func (t *traffic) retryable() contender {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger = t.base(), nil
	c := t.through("retryablehttp", client.StandardClient())
	c.close = client.HTTPClient.CloseIdleConnections
	return c
}

func (t *traffic) resty() contender {
	hc := &http.Client{Transport: t.base(), Timeout: t.timeout}
	client := resty.NewWithClient(hc).SetDisableWarn(true)
	return contender{"resty", hc.CloseIdleConnections, func() error {
		ctx, cancel := t.context()
		defer cancel()
		req := client.R().SetContext(ctx).SetDoNotParseResponse(true)
		for _, f := range t.fields {
			req.SetHeader(f.name, f.value)
		}
		if t.upload > 0 {
			req.SetBody(t.body)
		}
		resp, err := req.Execute(t.method, t.url())
		if err != nil {
			return err
		}
		defer resp.RawBody().Close()
		size, err := drain(resp.RawBody())
		return t.check(resp.StatusCode(), size, err)
	}}
}

// fast is the ceiling: fasthttp has no context, and recycles what the caller holds.
func (t *traffic) fast() contender {
	if t.proxied || t.uploadFile || t.defaults || t.deadline > 0 {
		return contender{name: "fasthttp"}
	}
	client := &fasthttp.Client{
		MaxConnsPerHost: t.connections, MaxConnWaitTimeout: time.Minute, TLSConfig: testorigin.ClientTLS(), ReadTimeout: t.timeout,
		Dial: func(string) (net.Conn, error) { return net.Dial("tcp", t.address) },
	}
	return contender{"fasthttp", client.CloseIdleConnections, func() error {
		req, resp := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(req)
		defer fasthttp.ReleaseResponse(resp)
		req.SetRequestURI(t.url())
		req.Header.SetMethod(t.method)
		req.Header.Set("Accept-Encoding", "gzip")
		for _, f := range t.fields {
			req.Header.Set(f.name, f.value)
		}
		req.SetBodyRaw(t.body)
		if t.oneShot {
			req.SetConnectionClose()
		}
		if err := client.DoRedirects(req, resp, 10); err != nil {
			return err
		}
		body, err := resp.BodyUncompressed()
		return t.check(resp.StatusCode(), int64(len(body)), err)
	}}
}
