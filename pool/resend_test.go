package pool_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	"github.com/steady/steady/internal/fault"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// refusals are the ways in which an HTTP/2 server says that it did not process a request.
var refusals = map[string]func(*Responder){
	"GOAWAY":         func(r *Responder) { _ = r.Frames.WriteGoAway(0, http2.ErrCodeNo, nil) },
	"REFUSED_STREAM": func(r *Responder) { _ = r.Frames.WriteRSTStream(r.Stream, http2.ErrCodeRefusedStream) },
}

func oneShot(text string) io.Reader { return &Body{Reader: strings.NewReader(text)} }

// echoRest answers each further request with its own body.
func echoRest(r *Responder) {
	for r.Next() {
		var body strings.Builder
		r.Upload(&body)
		r.Answer(200, body.String())
	}
}

func TestARequestThatWasNotProcessedIsResentSixTimesAtOnceAndThenWithGrowingPauses(t *testing.T) {
	for name, refuse := range refusals {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent record[time.Time]
				server, base := ScriptInMemory(t, HTTP2, func(c *Conn) {
					for r := c.Responder(HTTP2); r.Next(); refuse(r) {
						sent.add(time.Now())
						r.Upload(io.Discard)
					}
				})
				err := <-start(over(t, base), Post(t.Context(), server.URL, "pay"))
				WantError(t, err, name)
				Equal(t, "unsent", fault.Unsent(err), true)
				times := sent.all()
				Equal(t, "sends", len(times), 7)
				first, second, last := times[1].Sub(times[0]), times[2].Sub(times[1]), times[6].Sub(times[5])
				if first != 0 || second == 0 || last < 4*second {
					t.Errorf("the first, second and last pause are %v, %v and %v", first, second, last)
				}
			})
		})
	}
}

func TestAPauseBeforeAResendEndsWithTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, base := ScriptInMemory(t, HTTP2, func(c *Conn) {
			for r := c.Responder(HTTP2); r.Next(); {
				refusals["REFUSED_STREAM"](r)
			}
		})
		began := time.Now()
		WantError(t, <-start(over(t, base), Get(within(t, time.Microsecond), server.URL)), "")
		Equal(t, "time", time.Since(began), time.Microsecond)
	})
}

func TestASecondRefusalOnOneConnectionMovesToAnother(t *testing.T) {
	for _, limit := range []int{1, 6} {
		for refused, connections := range map[int]int{1: 1, 100: 2} {
			server := Script(t, HTTP2, func(c *Conn) {
				r := c.Responder(HTTP2)
				for i := 0; c.Index == 0 && i < refused && r.Next(); i++ {
					r.Upload(io.Discard)
					refusals["REFUSED_STREAM"](r)
				}
				echoRest(r)
			})
			p := newPool(t)
			p.MaxConnections = limit
			Want(t, 200, "pay")(p.RoundTrip(Post(patiently(t), server.URL, "pay")))
			Equal(t, "connections, requests", []int{server.Accepted(), server.Requests()}, []int{connections, connections + 1})
		}
	}
}

func TestABodyThatCannotBeHadAgainIsNotResent(t *testing.T) {
	for name, refuse := range refusals {
		server := Script(t, HTTP2, func(c *Conn) {
			for r := c.Responder(HTTP2); r.Next(); refuse(r) {
				r.Upload(io.Discard)
			}
		})
		WantError(t, <-start(newPool(t), NewRequest(t.Context(), "POST", server.URL, oneShot("pay"))), name)
		Equal(t, "requests", server.Requests(), 1)
	}
}

func TestAServerThatTurnsEveryConnectionAwayGetsNoStormOfHandshakes(t *testing.T) {
	const callers = 100
	synctest.Test(t, func(t *testing.T) {
		server, base := ScriptInMemory(t, HTTP2, func(c *Conn) {
			refusals["GOAWAY"](c.Responder(HTTP2))
			c.AwaitClose()
		})
		p := withDefaults(t, base)
		burst(t, callers, 1, func(string) error {
			if err := <-start(p, Get(patiently(t), server.URL)); !fault.Unsent(err) {
				return fmt.Errorf("want proof that it was not processed, got %w", err)
			}
			return nil
		})
		wantAtMost(t, "handshakes", server.Accepted(), 7*callers)
	})
}

func TestA421IsSentAgainOnAnotherConnection(t *testing.T) {
	for _, served := range []int{0, 1} {
		t.Run(fmt.Sprint("after ", served, " requests"), func(t *testing.T) {
			Each(t, func(t *testing.T, proto Protocol) {
				server, p := misdirects(t, proto, served), newPool(t)
				p.MaxConnections = 1
				for range served {
					getOK(t, p, server.URL)
				}
				Want(t, 200, "pay")(p.RoundTrip(Post(patiently(t), server.URL, "pay")))
				Equal(t, "connections, requests", []int{server.Accepted(), server.Requests()}, []int{2, served + 2})
			})
		})
	}
}

// misdirects answers 421 on its first connection, once that has served some requests.
func misdirects(t *testing.T, proto Protocol, served int) *Scripted {
	return Script(t, proto, func(c *Conn) {
		r := c.Responder(proto)
		if c.Index > 0 {
			echoRest(r)
			return
		}
		for i := 0; i < served && r.Next(); i++ {
			r.Answer(200, "ok")
		}
		r.AnswerAll(421, "not here")
	})
}

func TestA421ThatCannotBeResentIsReturnedAndTheNextRequestGoesElsewhere(t *testing.T) {
	Each(t, func(t *testing.T, proto Protocol) {
		server, p := misdirects(t, proto, 0), newPool(t)
		Want(t, 421, "not here")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, oneShot("pay"))))
		Want(t, 200, "pay")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, oneShot("pay"))))
	})
}

func TestAStatusThatNoOtherConnectionMendsIsReturned(t *testing.T) {
	for _, status := range []int{421, 505} {
		Each(t, func(t *testing.T, proto Protocol) {
			server := Start(t, proto, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(status)
				_, _ = io.WriteString(w, "no")
			})
			Want(t, status, "no")(newPool(t).RoundTrip(Post(patiently(t), server.URL, "pay")))
			sends := 2
			if status == 505 && proto != HTTP2 {
				sends = 1
			}
			Equal(t, "requests", server.Requests(), sends)
		})
	}
}

// demands are the ways in which an HTTP/2 server asks for HTTP/1.1.
var demands = map[string]func(*Responder){
	"RST_STREAM": func(r *Responder) { _ = r.Frames.WriteRSTStream(r.Stream, http2.ErrCodeHTTP11Required) },
	"GOAWAY":     func(r *Responder) { _ = r.Frames.WriteGoAway(0, http2.ErrCodeHTTP11Required, nil) },
	"505":        func(r *Responder) { r.Answer(505, "no") },
}

// wantsHTTP1 offers HTTP/2, and serves only HTTP/1.1.
func wantsHTTP1(t *testing.T, demand func(*Responder)) *Scripted {
	return Script(t, HTTP2, func(c *Conn) {
		secure, _ := c.Conn.(*tls.Conn)
		if secure.Handshake() != nil || secure.ConnectionState().NegotiatedProtocol != "h2" {
			echoRest(c.Responder(TLS))
			return
		}
		for r := c.Responder(HTTP2); r.Next(); demand(r) {
			r.Upload(io.Discard)
		}
	})
}

func TestARequestThatNeedsHTTP1IsSentOverIt(t *testing.T) {
	for name, demand := range demands {
		t.Run(name, func(t *testing.T) {
			for _, limit := range []int{1, 6} {
				server, p := wantsHTTP1(t, demand), newPool(t)
				p.MaxConnections = limit
				for range 10 {
					resp := Want(t, 200, "pay")(p.RoundTrip(Post(patiently(t), server.URL, "pay")))
					Equal(t, "protocol", resp.ProtoMajor, 1)
				}
				wantAtMost(t, "connections", server.Accepted(), 2)
			}
		})
	}
}

func TestOnceAnOriginHasAskedForHTTP1ABodyThatCannotBeResentGetsThrough(t *testing.T) {
	for name, demand := range demands {
		t.Run(name, func(t *testing.T) {
			server, p := wantsHTTP1(t, demand), newPool(t)
			_, _ = Text(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, oneShot("pay"))))
			Want(t, 200, "pay")(p.RoundTrip(NewRequest(t.Context(), "POST", server.URL, oneShot("pay"))))
		})
	}
}

func TestABaseThatRulesOutHTTP1NeverFallsBackToIt(t *testing.T) {
	for name, demand := range demands {
		base := Base()
		base.Protocols = new(http.Protocols)
		base.Protocols.SetHTTP2(true)
		resp, err := over(t, base).RoundTrip(Get(patiently(t), wantsHTTP1(t, demand).URL))
		if name == "505" {
			Want(t, 505, "no")(resp, err)
		} else {
			WantError(t, err, "HTTP_1_1_REQUIRED")
		}
	}
}

func TestOne505DoesNotCutOffAnOriginThatSpeaksOnlyHTTP2(t *testing.T) {
	server := Script(t, HTTP2, func(c *Conn) {
		secure, _ := c.Conn.(*tls.Conn)
		if secure.Handshake() != nil || secure.ConnectionState().NegotiatedProtocol != "h2" {
			return
		}
		r := c.Responder(HTTP2)
		if c.Index == 0 && r.Next() {
			r.Answer(505, "from an upstream")
		}
		r.AnswerAll(200, "ok")
	})
	p := newPool(t)
	_, _ = Text(p.RoundTrip(Get(t.Context(), server.URL)))
	getOK(t, p, server.URL)
}

func TestA421FromOneReplicaIsSentToAnother(t *testing.T) {
	eachCluster(t, func(_ *testing.T, c *cluster) {
		c.handle(0, answerStatus(421))
		c.wantAnswersFrom(1)
	})
}

func TestAPOSTThatAGoAwayToHTTP1CoversIsNotResentButTheNextGetsThrough(t *testing.T) {
	server, p := wantsHTTP1(t, func(r *Responder) {
		_ = r.Frames.WriteGoAway(r.Stream, http2.ErrCodeHTTP11Required, nil)
		r.Hangup()
	}), newPool(t)
	_, err := p.RoundTrip(Post(patiently(t), server.URL, "pay"))
	WantError(t, err, "HTTP_1_1_REQUIRED")
	Equal(t, "requests", server.Requests(), 1)
	Want(t, 200, "pay")(p.RoundTrip(Post(patiently(t), server.URL, "pay")))
}
