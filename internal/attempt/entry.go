package attempt

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// An Entry follows one attempt, and is its [Record] in a [History]. A nil one does
// nothing. It is safe for concurrent use.
type Entry struct {
	began time.Time

	mu         sync.Mutex
	record     Record
	connecting bool // the transport has begun to look for a connection
	connected  bool
	ended      bool
}

// StartEntry starts an entry in history, which may be nil. Make the attempt with the returned
// context. That has no history, so a request that middleware makes with it is not counted.
func StartEntry(ctx context.Context, history *History) (context.Context, *Entry) {
	e := &Entry{began: time.Now()}
	history.add(e)
	ctx = context.WithValue(ctx, historyKey{}, (*History)(nil))
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: e.getConn, GotConn: e.gotConn}), e
}

func (e *Entry) getConn(string) {
	e.update(func() { e.connecting, e.record.Address = true, "" })
}

func (e *Entry) gotConn(info httptrace.GotConnInfo) {
	var address string
	if info.Conn != nil && info.Conn.RemoteAddr() != nil {
		address = info.Conn.RemoteAddr().String()
	}
	e.update(func() {
		if !e.ended {
			e.connected, e.record.Address, e.record.Waited = true, address, time.Since(e.began)
		}
	})
}

// NeverConnected reports whether the transport looked for a connection, and has got none.
func (e *Entry) NeverConnected() (never bool) {
	e.update(func() { never = e.connecting && !e.connected })
	return never
}

// End records the attempt's head or failure. The pool's report, if any, goes before the trace.
func (e *Entry) End(report layer.Report, resp *http.Response, err error) {
	e.update(func() {
		r, elapsed := &e.record, time.Since(e.began)
		if report.Address != "" {
			r.Address, r.Waited = report.Address, report.Waited
		}
		if e.connecting && !e.connected {
			r.Waited = elapsed
		}
		if resp != nil {
			r.StatusCode = resp.StatusCode
		}
		r.Took, r.Err, e.ended = max(elapsed-r.Waited, 0), origin.RedactError(err), true
	})
}

func (e *Entry) update(change func()) {
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		change()
	}
}
