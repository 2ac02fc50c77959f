package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/go-resty/resty/v2"
	"github.com/hashicorp/go-cleanhttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/valyala/fasthttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/buffer"
	"github.com/steady/steady/internal/testing/testorigin"
)

// traffic is a load made concrete: what every peer must send, and get back.
type traffic struct {
	load
	ctx     context.Context // shared and cancellable
	method  string
	address string
	urls    []string
	next    atomic.Uint64
	headers [][2]string
	body    []byte
	file    string
}

func newTraffic(ctx context.Context, site *fixture, l load) *traffic {
	t := &traffic{load: l.withDefaults(), ctx: ctx, method: http.MethodGet, file: filepath.Join(site.Root, "1m")}
	server, _ := url.Parse(site.URL[t.protocol])
	t.address, t.urls = server.Host, []string{server.String() + t.path}
	if t.origins > 0 {
		t.urls = nil
	}
	for i := range t.origins {
		t.urls = append(t.urls, fmt.Sprintf("http://h%d.test%s", i, t.path))
	}
	t.headers = [][2]string{{"Accept", "application/json"}, {"Authorization", "Bearer 0123456789abcdef0123456789abcdef"}, {"X-Request-Id", "f1687d4a-0001"}}
	for i := range t.fields {
		t.headers = append(t.headers, [2]string{fmt.Sprint("X-Question-", i), fmt.Sprint("value-of-field-", i)})
	}
	if t.upload > 0 {
		t.method, t.body = http.MethodPost, records(t.upload)
	}
	return t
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

func (t *traffic) request() (req *http.Request, err error) {
	var body io.Reader
	if t.uploadFile {
		if body, err = os.Open(t.file); err != nil {
			return nil, err
		}
	} else if t.upload > 0 {
		body = bytes.NewReader(t.body)
	}
	if req, err = http.NewRequestWithContext(t.ctx, t.method, t.url(), body); err != nil {
		return nil, err
	}
	req.ContentLength = int64(t.upload)
	for _, header := range t.headers {
		req.Header.Set(header[0], header[1])
	}
	return req, nil
}

// drain is io.Copy to a plain writer, without the allocation. io.Discard would
// read in pieces of 8 KiB, which slows net/http down.
func drain(body io.Reader) (int64, error) {
	buf := buffer.Get(32 << 10)
	defer buf.Free()
	return io.CopyBuffer(sink{}, body, buf.B)
}

type sink struct{}

func (sink) Write(p []byte) (int, error) { return len(p), nil }

// through makes a contender of a client.
func (t *traffic) through(name string, client *http.Client) contender {
	client.Timeout = t.timeout
	return contender{name, client.CloseIdleConnections, func() error {
		req, err := t.request()
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		size, err := drain(resp.Body)
		return t.check(resp.StatusCode, size, err)
	}}
}

func (t *traffic) stock() contender { return t.through("net/http", &http.Client{Transport: t.base()}) }

func (t *traffic) steadyClient() (*steady.Transport, *http.Client) {
	client := &http.Client{Transport: t.base()}
	return steady.Install(client), client
}

func (t *traffic) steady() contender {
	_, client := t.steadyClient()
	return t.through("steady", client)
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
	if t.uploadFile {
		return contender{name: "resty"}
	}
	return contender{"resty", hc.CloseIdleConnections, func() error {
		req := client.R().SetContext(t.ctx).SetDoNotParseResponse(true)
		for _, header := range t.headers {
			req.SetHeader(header[0], header[1])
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
	if t.protocol == testorigin.HTTP2 || t.proxied || t.uploadFile {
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
		for _, header := range t.headers {
			req.Header.Set(header[0], header[1])
		}
		if req.SetBodyRaw(t.body); t.oneShot {
			req.SetConnectionClose()
		}
		if err := client.DoRedirects(req, resp, 10); err != nil {
			return err
		}
		body, err := resp.BodyUncompressed()
		return t.check(resp.StatusCode(), int64(len(body)), err)
	}}
}
