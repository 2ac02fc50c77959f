package abort

import (
	"context"
	"net/http"
	"sync/atomic"
)

// A Watcher is [Watch] for a series of requests, one at a time. When they share
// a context, it stays registered with that context from one to the next.
type Watcher struct {
	f        func()
	previous <-chan struct{} // the last request's Done
	standing atomic.Pointer[standingWatch]
}

type standingWatch struct {
	armed      atomic.Bool
	disarm     func() bool
	unregister func() bool
}

// Init sets what to run. Call it first.
func (w *Watcher) Init(f func()) { w.f = f }

// Watch is like the function [Watch], but may call f itself.
func (w *Watcher) Watch(req *http.Request) (stop func() bool) {
	ctx := req.Context()
	done := ctx.Done()
	if done == nil || done != w.previous || Channel(req) != nil {
		w.previous = done
		w.Release()
		return Watch(req, w.f)
	}
	s := w.standing.Load()
	if s == nil {
		s = w.stand(ctx)
	}
	if s.armed.Store(true); ctx.Err() != nil { // It may have ended while nothing was armed.
		s.fire(w.f)
	}
	return s.disarm
}

func (w *Watcher) stand(ctx context.Context) *standingWatch {
	s := new(standingWatch)
	s.disarm = func() bool { return s.armed.Swap(false) }
	s.unregister = context.AfterFunc(ctx, func() { s.fire(w.f) })
	w.standing.Store(s)
	return s
}

func (s *standingWatch) fire(f func()) {
	if s.disarm() {
		f()
	}
}

// Release lets go of the context. It may be called at any time.
func (w *Watcher) Release() {
	if w.standing.Load() != nil {
		if s := w.standing.Swap(nil); s != nil {
			s.unregister()
		}
	}
}
