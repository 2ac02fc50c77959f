// Package pool is an [http.RoundTripper] with a connection pool for each origin:
// a limit, waiting in order, and idle expiry.
//
// It stands in for an [http.Transport] and takes its settings from one, but
// speaks HTTP/1.1 on the caller's goroutine, so an idle connection has no
// goroutine at all. HTTP/2 connections come under the same limits.
//
// A connection is checked when it is taken: what arrived before a request was
// written is never its response. If a kept connection dies before any byte of
// the response, the request is sent once more on a new one, provided that
// repeating it is safe or nothing was written. The pool also resends what the
// server turned away unprocessed, such as a refused HTTP/2 stream or a 421. Any
// other retry is the job of package retry.
//
// Where a name has several addresses, the pool leaves one that is silent, fails or
// answers 502, 503 or 504, and comes back to it later. It balances no load.
package pool

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/steady/steady/internal/dial"
	"github.com/steady/steady/internal/http2"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
	"github.com/steady/steady/keepalive"
)

const (
	defaultMaxConnections = 6
	// inheritedMaxConnections stands in for "no limit" in a transport that a service has relied on.
	inheritedMaxConnections = 1024
	defaultMaxIdle          = 16
	defaultIdleTimeout      = 30 * time.Second
)

// Transport is safe for concurrent use. Set its fields before the first request.
// The zero value works, with no limit and no expiry; [New] and [From] fill in the defaults.
type Transport struct {
	// Base supplies the dialer, TLS, proxy, compression, protocols and timeouts.
	// Its own pool is not used. Nil means cleanhttp.DefaultPooledTransport().
	Base *http.Transport
	// MaxConnections limits the connections to one scheme, host and port,
	// those being dialed included. [New] sets 6, and [From] 1,024; 0 means no limit.
	MaxConnections int
	// MaxWait limits the wait for a free connection; 0 means as long as the request lives.
	MaxWait time.Duration
	// MaxIdle limits the idle connections to all origins together; the longest idle goes first.
	// 0 means the larger of 16 and MaxConnections, and a negative value no limit.
	MaxIdle int
	// IdleTimeout closes a connection that was unused for this long. The default is 30 s; 0 means never.
	IdleTimeout time.Duration
	// Lifetime ends the reuse of a connection this long after it was made; 0 means never.
	Lifetime time.Duration
	// AllowMissingCloseNotify accepts a body without a length whose TLS connection ends without
	// the close_notify alert, as those of Python's http.server do. See [ErrNoCloseNotify].
	AllowMissingCloseNotify bool
	// Logger gets warnings only: a leaked body, a long wait. Nil means slog.Default().
	Logger *slog.Logger

	original *http.Transport // given to From; a clone loses its registered protocols

	setup   sync.Once
	base    *http.Transport
	dialer  *dial.Dialer
	http2   *http2.Engine
	waiters sync.Pool // of *waiter; not shared, since their channels may belong to a synctest bubble

	// mu guards what follows, and every originPool, destination, pooledConn, waiter and
	// pendingDial. Nothing that can block or that calls a user's code runs under it: no
	// dial, close, hook or log. Such work is left in toClose and toWarn, for t.unlock.
	mu           sync.Mutex
	origins      map[origin.Origin]*originPool
	destinations destinations
	needHTTP1    map[origin.Origin]time.Time // until then
	idle         list[pooledConn]            // of all origins, the longest idle first
	toClose      []*pooledConn
	toWarn       []queueWarning
	closeIdle    bool   // CloseIdleConnections was called, and no request has come since
	serial       uint64 // of the newest connection
	sweeper      sweeper
	warnings     layer.Warnings
	total        Stats
}

// New returns a pool over cleanhttp.DefaultPooledTransport(), with 6 connections
// to an origin and 16 idle ones in all, kept for 30 s.
func New() *Transport {
	return &Transport{
		Base:           cleanhttp.DefaultPooledTransport(),
		MaxConnections: defaultMaxConnections,
		IdleTimeout:    defaultIdleTimeout,
	}
}

// From returns a pool over a clone of base. Those of MaxConnsPerHost,
// MaxIdleConns and IdleConnTimeout that base sets replace the defaults. Without
// MaxConnsPerHost, the limit is the larger of 1,024 and MaxIdleConnsPerHost. Schemes
// other than http and https go to base itself. From(nil) is New().
func From(base *http.Transport) *Transport {
	if base == nil {
		return New()
	}
	limit := cmp.Or(base.MaxConnsPerHost, max(inheritedMaxConnections, base.MaxIdleConnsPerHost))
	return &Transport{
		Base:           base.Clone(),
		MaxConnections: max(limit, 0), // To net/http a negative limit is none.
		MaxIdle:        base.MaxIdleConns,
		IdleTimeout:    max(cmp.Or(base.IdleConnTimeout, defaultIdleTimeout), 0),
		original:       base,
	}
}

func (t *Transport) init() {
	t.base = t.Base
	if t.base == nil {
		t.base = cleanhttp.DefaultPooledTransport()
	}
	t.dialer = dial.New(t.base)
	t.http2 = http2.NewEngine(t.base)
}

func (t *Transport) checkSettings() error {
	switch {
	case t.MaxConnections < 0:
		return fmt.Errorf("pool: MaxConnections is negative (%d); 0 means no limit", t.MaxConnections)
	case t.MaxWait < 0:
		return fmt.Errorf("pool: MaxWait is negative (%v); 0 means no limit", t.MaxWait)
	case t.IdleTimeout < 0:
		return fmt.Errorf("pool: IdleTimeout is negative (%v); 0 means never", t.IdleTimeout)
	case t.Lifetime < 0:
		return fmt.Errorf("pool: Lifetime is negative (%v); 0 means never", t.Lifetime)
	}
	return nil
}

func (t *Transport) limits() keepalive.Limits {
	return keepalive.Limits{Lifetime: t.Lifetime, IdleTimeout: t.IdleTimeout}
}

func (t *Transport) logger() *slog.Logger {
	if t.Logger != nil {
		return t.Logger
	}
	return slog.Default()
}

// keepsNothing reports whether the base has turned keep-alive off, in either of net/http's ways.
func (t *Transport) keepsNothing() bool {
	return t.base.DisableKeepAlives || t.base.MaxIdleConnsPerHost < 0
}
