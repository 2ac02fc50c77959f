package conn_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/steady/steady/internal/conn"
	. "github.com/steady/steady/internal/testing/testorigin"
)

var errCause = errors.New("the caller's own cause")

func TestASuccessGivesItsRoomBackAndKeepsTheConnection(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		for _, answer := range []string{"", "ok"} {
			o := connect(t, p, func(_ *Conn, r *Responder) { r.AnswerAll(200, answer) })
			streamed := &Body{Reader: io.LimitReader(Endless('x'), 1<<20)}
			for _, req := range []*http.Request{
				o.get(), Post(t.Context(), o.url, "small"), Post(t.Context(), o.url, strings.Repeat("x", 1<<20)),
				NewRequest(t.Context(), "PUT", o.url, streamed), o.get(),
			} {
				resp := Want(t, 200, answer)(o.RoundTrip(req))
				WantIs(t, o.wantEnding(conn.Finished).Err, nil)
				WantIs(t, resp.Body.Close(), nil)
				Equal(t, "usable", o.usable(), true)
				Equal(t, "open bodies", o.conn.Status().OpenBodies, 0)
			}
			wantClosedOnce(t, streamed)
		}
	})
}

func TestAStreamedBodyHoldsItsRoomUntilItsEnd(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		finish := make(chan struct{})
		o := connect(t, p, func(c *Conn, r *Responder) {
			r.Next()
			r.Begin(200)
			Await(t, finish)
			r.End("ok")
			answerOK(c, r)
		})
		resp := Open(t)(o.RoundTrip(o.get()))
		Equal(t, "room held, open bodies", []int{o.held(), o.conn.Status().OpenBodies}, []int{1, 1})
		close(finish)
		text, err := io.ReadAll(resp.Body)
		WantIs(t, err, nil)
		Equal(t, "body", string(text), "ok")
		o.wantEnding(conn.Finished)
		Equal(t, "open bodies", o.status().OpenBodies, 0)

		next := Open(t)(o.RoundTrip(o.get()))
		WantIs(t, resp.Body.Close(), nil) // A late Close must not reach the next request.
		Want(t, 200, "ok")(next, nil)
	})
}

func TestClosingAnOpenBodyGivesItsRoomBackOnce(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, holdBodyOpen)
		resp := Open(t)(o.RoundTrip(o.get()))
		var users sync.WaitGroup
		users.Go(func() {
			if _, err := resp.Body.Read(make([]byte, 1)); err == nil || err == io.EOF {
				t.Errorf("Read returned %v", err)
			}
		})
		for range 3 {
			users.Go(func() { _ = resp.Body.Close() })
		}
		users.Wait()
		o.wantEnding(conn.Abandoned)
		o.wantOnlyHTTP2Survives()
	})
}

func TestADroppedBodyGivesItsRoomBackWhenItIsCollected(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, holdBodyOpen)
		_, err := o.RoundTrip(o.get())
		WantIs(t, err, nil)
		Eventually(t, "the body is collected", func() bool {
			runtime.GC()
			return o.held() == 0
		})
		o.wantEnding(conn.Leaked)
		o.wantOnlyHTTP2Survives()
	})
}

func TestARequestThatHasEndedLeavesTheConnectionUntouched(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, func(_ *Conn, r *Responder) {
			for i := 0; r.Next(); i++ {
				r.Answer(200, fmt.Sprint("request ", i))
			}
		})
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(errCause)
		body := &Body{Reader: strings.NewReader("x")}
		failure, ending := o.wantFailure(NewRequest(ctx, "POST", o.url, body))
		WantIs(t, failure.Err, errCause)
		Equal(t, "reason", ending.Reason, conn.Unused)
		wantClosedOnce(t, body)
		Want(t, 200, "request 0")(o.RoundTrip(o.get()))
	})
}

func TestCancelingBeforeTheHeadIsFinalAndReturnsTheCause(t *testing.T) {
	for stage, source := range map[string]func() io.Reader{
		"writing": func() io.Reader { return Endless('x') },
		"reading its own body": func() io.Reader {
			r, _ := io.Pipe()
			return r
		},
		"awaiting the head": func() io.Reader { return strings.NewReader("x") },
	} {
		t.Run(stage, func(t *testing.T) {
			Each(t, func(t *testing.T, p Protocol) {
				ctx, cancel := context.WithCancelCause(t.Context())
				o := connect(t, p, func(_ *Conn, r *Responder) {
					r.Next()
					cancel(errCause)
					<-t.Context().Done()
				})
				body := &Body{Reader: source()}
				failure, ending := o.wantFailure(NewRequest(ctx, "POST", o.url, body))
				WantIs(t, failure.Err, errCause)
				WantIs(t, ending.Err, errCause)
				Equal(t, "stage", failure.Stage, conn.Final)
				Equal(t, "reason", ending.Reason, conn.Canceled)
				o.wantOnlyHTTP2Survives()
				wantClosedOnce(t, body)
			})
		})
	}
}

func TestCancelingAnOpenBodyGivesItsRoomBackWithoutARead(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, holdBodyOpen)
		ctx, cancel := context.WithCancelCause(t.Context())
		resp := Open(t)(o.RoundTrip(Get(ctx, o.url)))
		cancel(errCause)
		ending := o.wantEnding(conn.Canceled)
		WantIs(t, ending.Err, errCause)
		Equal(t, "silent", ending.Silent, false)
		o.wantOnlyHTTP2Survives()
		_, err := Text(resp, nil)
		WantIs(t, err, errCause)
	})
}

func TestResponseHeaderTimeoutTellsWhetherTheConnectionWasSilent(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		server := func(c *Conn, r *Responder) {
			r.Next()
			r.Answer(200, "ok")
			c.AwaitClose()
		}
		o := connect(t, p, server, func(base *http.Transport) { base.ResponseHeaderTimeout = 500 * time.Millisecond })
		Want(t, 200, "ok")(o.RoundTrip(o.get()))
		o.wantEnding(conn.Finished)
		failure, ending := o.wantFailure(o.get())
		WantIs(t, failure.Err, conn.ErrHeadTimeout)
		Equal(t, "stage", failure.Stage, conn.Final)
		Equal(t, "reason", ending.Reason, conn.Canceled)
		Equal(t, "silent", ending.Silent, true)
	})
}

func TestAPanicInAHookGivesTheRoomBack(t *testing.T) {
	for hook, trace := range map[string]*httptrace.ClientTrace{
		"GotConn":          {GotConn: func(httptrace.GotConnInfo) { panic("bug") }},
		"WroteHeaderField": {WroteHeaderField: func(string, []string) { panic("bug") }},
		"WroteHeaders":     {WroteHeaders: func() { panic("bug") }},
	} {
		t.Run(hook, func(t *testing.T) {
			Each(t, func(t *testing.T, p Protocol) {
				o := connect(t, p, answerOK)
				func() {
					defer func() { Equal(t, "panic", fmt.Sprint(recover()), "bug") }()
					_, _ = o.RoundTrip(Get(httptrace.WithClientTrace(t.Context(), trace), o.url))
				}()
				Equal(t, "room held", o.held(), 0)
				if o.usable() {
					Want(t, 200, "ok")(o.RoundTrip(o.get()))
				}
			})
		})
	}
}

func TestAConnectionThatDiedWhileIdleSendsNothing(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		idle := make(chan struct{})
		o := connect(t, p, func(_ *Conn, r *Responder) {
			r.Next()
			r.Answer(200, "ok")
			Await(t, idle)
		})
		Want(t, 200, "ok")(o.RoundTrip(o.get()))
		o.wantEnding(conn.Finished)
		close(idle)
		if p == HTTP2 {
			o.awaitStatus("it is closed", func(s conn.Status) bool { return s.Closed })
		} else {
			Eventually(t, "the close arrives", func() bool { return HasInput(o.tcp) })
		}
		body := &Body{Reader: iotest.ErrReader(errors.New("the body was read"))}
		req := NewRequest(t.Context(), "POST", o.url, body)
		req.ContentLength = 1
		failure, _ := o.wantFailure(req)
		Equal(t, fmt.Sprint("stage of ", failure.Err), failure.Stage, conn.NotSent)
		Equal(t, "usable", o.usable(), false)
		wantClosedOnce(t, body)
	})
}

func TestAConnectionThatDiesUnderARequestLeavesItUnanswered(t *testing.T) {
	for how, end := range map[string]func(*Conn){"closed": func(*Conn) {}, "reset": (*Conn).Reset} {
		t.Run(how, func(t *testing.T) {
			Each(t, func(t *testing.T, p Protocol) {
				o := connect(t, p, func(c *Conn, r *Responder) {
					r.Next()
					r.Upload(io.Discard)
					end(c)
				})
				body := &Body{Reader: strings.NewReader("pay")}
				failure, ending := o.wantFailure(NewRequest(t.Context(), "POST", o.url, body))
				Equal(t, "stage", failure.Stage, conn.NotAnswered)
				Equal(t, "reason", ending.Reason, conn.Died)
				Equal(t, "usable", o.usable(), false)
				wantClosedOnce(t, body)
			})
		})
	}
}

func TestAConnectionThatDiesAfterAnInterimResponseIsFinal(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		heard := make(chan struct{})
		o := connect(t, p, func(_ *Conn, r *Responder) {
			r.Next()
			r.Begin(103)
			Await(t, heard)
		})
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotFirstResponseByte: func() { close(heard) }})
		failure, ending := o.wantFailure(Get(ctx, o.url))
		Equal(t, "stage", failure.Stage, conn.Final)
		Equal(t, "silent", ending.Silent, false)
	})
}

func TestAConnectionThatDiesUnderABodyFailsIt(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		headRead := make(chan struct{})
		o := connect(t, p, func(_ *Conn, r *Responder) {
			r.Next()
			r.Begin(200)
			Await(t, headRead)
		})
		resp := Open(t)(o.RoundTrip(o.get()))
		close(headRead)
		_, err := io.ReadAll(resp.Body)
		WantIs(t, err, io.ErrUnexpectedEOF)
		WantIs(t, o.wantEnding(conn.Died).Err, io.ErrUnexpectedEOF)
		Equal(t, "usable", o.usable(), false)
	})
}

func TestAMalformedResponseIsFinal(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, func(_ *Conn, r *Responder) { r.AnswerAll(20000, "") })
		failure, ending := o.wantFailure(o.get())
		Equal(t, "stage", failure.Stage, conn.Final)
		Equal(t, "reason", ending.Reason, conn.Failed)
		o.wantOnlyHTTP2Survives()
	})
}

func TestABadRequestBodyIsFinalAndNotTheConnectionsFault(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, answerOK)
		body := &Body{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))}
		failure, ending := o.wantFailure(NewRequest(t.Context(), "PUT", o.url, body))
		WantIs(t, failure.Err, io.ErrUnexpectedEOF)
		Equal(t, "stage", failure.Stage, conn.Final)
		Equal(t, "reason", ending.Reason, conn.Failed)
		wantClosedOnce(t, body)
	})
}

func TestCloseFailsARequestAndReturnsWithTheSocketClosed(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		arrived := make(chan struct{})
		o := connect(t, p, func(c *Conn, r *Responder) {
			r.Next()
			r.Answer(200, "ok")
			r.Next()
			close(arrived)
			c.AwaitClose()
		})
		Want(t, 200, "ok")(o.RoundTrip(o.get()))
		o.wantEnding(conn.Finished)
		var closers sync.WaitGroup
		for range 2 {
			closers.Go(func() {
				Await(t, arrived)
				o.conn.Close()
				if err := o.tcp.SetDeadline(time.Time{}); !errors.Is(err, net.ErrClosed) || !o.conn.Status().Closed {
					t.Errorf("after Close the socket says %v, and the status is %+v", err, o.conn.Status())
				}
			})
		}
		o.wantFailure(o.get())
		closers.Wait()
		failure, _ := o.wantFailure(o.get())
		Equal(t, "stage of a request after Close", failure.Stage, conn.NotSent)
	})
}

func TestCloseFailsAnOpenBody(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, holdBodyOpen)
		resp := Open(t)(o.RoundTrip(o.get()))
		o.conn.Close()
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Fatal("the body looks complete")
		}
		Receive(t, "the room is given back", o.endings)
	})
}

func TestAnOwnerMayCloseTheConnectionWhileItIsCalled(t *testing.T) {
	for name, c := range map[string]struct {
		serve func(*Conn, *Responder)
		use   func(*testing.T, *http.Response, error)
	}{
		"answered":  {answerOK, func(t *testing.T, resp *http.Response, err error) { Want(t, 200, "ok")(resp, err) }},
		"abandoned": {holdBodyOpen, func(t *testing.T, resp *http.Response, err error) { _ = Open(t)(resp, err).Body.Close() }},
		"dead":      {func(_ *Conn, r *Responder) { r.Next() }, func(t *testing.T, _ *http.Response, err error) { WantError(t, err, "") }},
	} {
		t.Run(name, func(t *testing.T) {
			Each(t, func(t *testing.T, p Protocol) {
				o := connect(t, p, c.serve)
				o.closeAtNextCall()
				resp, err := o.RoundTrip(o.get())
				c.use(t, resp, err)
				Receive(t, "the room is given back", o.endings)
				Equal(t, "closed", o.conn.Status().Closed, true)
			})
		})
	}
}

func TestGotConnDescribesTheUse(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o := connect(t, p, answerOK)
		var reused []bool
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			reused = append(reused, info.Reused)
			Equal(t, "address", info.Conn.LocalAddr().String(), o.tcp.LocalAddr().String())
		}})
		for range 2 {
			resp := Want(t, 200, "ok")(o.RoundTrip(Get(ctx, o.url)))
			Equal(t, "has a TLS state", resp.TLS != nil, p != Plain)
			o.wantEnding(conn.Finished)
		}
		Equal(t, "reused", reused, []bool{false, true})
	})
}
