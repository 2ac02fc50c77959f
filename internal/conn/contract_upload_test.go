package conn_test

import (
	"context"
	"io"
	"testing"

	"github.com/steady/steady/internal/conn"
	. "github.com/steady/steady/internal/testing/testorigin"
)

// upload is what a server got of a request's body.
type upload struct {
	Size     int64
	Complete bool
}

// answerEarly sends a response before it reads the first request's body.
func answerEarly(t *testing.T, p Protocol, answer func(*Responder)) (*owner, <-chan upload) {
	t.Helper()
	got := make(chan upload, 1)
	return connect(t, p, func(c *Conn, r *Responder) {
		r.Next()
		answer(r)
		size, complete := r.Upload(io.Discard)
		got <- upload{size, complete}
		answerOK(c, r)
	}), got
}

func accept(r *Responder) { r.Answer(202, "accepted") }

func pipeBody() (*Body, *io.PipeWriter) {
	r, w := io.Pipe()
	return &Body{Reader: r}, w
}

func TestAfterAnEarlySuccessTheUploadHoldsTheRoomUntilItEnds(t *testing.T) {
	const size = 1 << 20
	Each(t, func(t *testing.T, p Protocol) {
		o, got := answerEarly(t, p, accept)
		body, w := pipeBody()
		Want(t, 202, "accepted")(o.RoundTrip(NewRequest(t.Context(), "PUT", o.url, body)))
		Equal(t, "room held", o.held(), 1)
		_, err := io.CopyN(w, Endless('x'), size)
		WantIs(t, err, nil)
		_ = w.Close()
		Equal(t, "upload", Receive(t, "the upload ends", got), upload{size, true})
		o.wantEnding(conn.Finished)
		wantClosedOnce(t, body)
		Want(t, 200, "ok")(o.RoundTrip(o.get()))
	})
}

func TestAfterAnEarlySuccessTheUploadEndsWithItsRequest(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		o, got := answerEarly(t, p, accept)
		ctx, cancel := context.WithCancel(t.Context())
		body, _ := pipeBody()
		Want(t, 202, "accepted")(o.RoundTrip(NewRequest(ctx, "PUT", o.url, body)))
		cancel()
		o.wantEnding(conn.Canceled)
		Equal(t, "upload", Receive(t, "the upload ends", got), upload{})
		o.wantOnlyHTTP2Survives()
		wantClosedOnce(t, body)
	})
}

func TestAnUploadIsAbandoned(t *testing.T) {
	for when, answer := range map[string]func(*Responder){
		"when it stalls after an early success": accept,
		"after an early error":                  func(r *Responder) { r.Answer(413, "no") },
		"when an open response is closed":       func(r *Responder) { r.Begin(200) },
	} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			Each(t, func(t *testing.T, p Protocol) {
				t.Parallel()
				o, got := answerEarly(t, p, answer)
				body, _ := pipeBody()
				resp := Open(t)(o.RoundTrip(NewRequest(t.Context(), "PUT", o.url, body)))
				if resp.StatusCode != 200 {
					_, err := io.ReadAll(resp.Body)
					WantIs(t, err, nil)
				}
				WantIs(t, resp.Body.Close(), nil)
				o.wantEnding(conn.Abandoned)
				Equal(t, "upload", Receive(t, "the upload ends", got), upload{})
				o.wantOnlyHTTP2Survives()
				wantClosedOnce(t, body)
			})
		})
	}
}

func TestAConnectionThatDiesUnderALateUploadGivesTheRoomBack(t *testing.T) {
	Each(t, func(t *testing.T, p Protocol) {
		answered := make(chan struct{})
		o := connect(t, p, func(c *Conn, r *Responder) {
			r.Next()
			accept(r)
			Await(t, answered)
			c.Reset()
		})
		body := &Body{Reader: Endless('x')}
		Want(t, 202, "accepted")(o.RoundTrip(NewRequest(t.Context(), "PUT", o.url, body)))
		close(answered)
		Receive(t, "the room is given back", o.endings)
		Equal(t, "usable", o.usable(), false)
		wantClosedOnce(t, body)
	})
}
