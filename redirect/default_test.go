package redirect_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/steady/steady/internal/layer"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/redirect"
)

func TestOnlyTheDefaultPolicyWarnsAndOnlyOnce(t *testing.T) {
	for policy, want := range map[redirect.Policy]int{{}: 1, redirect.SameHost(10): 1, redirect.SameHost(9): 0, redirect.Never(): 0} {
		eachClient(t, func(t *testing.T, w *web) {
			w.layer.Policy = policy
			w.move("example.com/", 302, "http://u:hunter2@other/?signature=hunter2")
			Want(t, 302, "302")(w.layer.RoundTrip(Get(t.Context(), "http://example.com/")))
			Equal(t, "log of a proxy, which follows nothing", w.log.String(), "")
			for range 3 {
				Want(t, 302, "302")(w.client.Get("http://example.com/?token=hunter2"))
			}
			log := w.log.String()
			Equal(t, "lines, settings named, secrets", []int{strings.Count(log, "\n"), strings.Count(log, "Redirect.Policy"), strings.Count(log, "hunter2")}, []int{want, want, 0})
		})
	}
}

func TestTheLayerThatObjectsIsTheOneThatWarns(t *testing.T) {
	eachClient(t, func(t *testing.T, w *web) {
		var outer Log
		w.layer = &redirect.Transport{Next: w.layer, Policy: redirect.AnyHost(5), Logger: slog.New(slog.NewTextHandler(&outer, nil))}
		w.client.Transport = w.layer
		w.checkWith(nil)
		w.move("example.com/", 302, "http://other/")
		Want(t, 302, "302")(w.client.Get("http://example.com/"))
		Equal(t, "inner and outer warnings", []int{strings.Count(w.log.String(), "\n"), len(outer.String())}, []int{1, 0})
	})
}

func TestAJudgeReplacesTheDefaultPolicyAndNarrowsAnyOther(t *testing.T) {
	never, anyHost := redirect.Never(), redirect.AnyHost(5)
	for name, c := range map[string]struct {
		judge, client, context redirect.Policy
		want                   error
	}{
		"nothing set":                  {},
		"the default, spelled out":     {client: redirect.SameHost(10)},
		"the client's own":             {judge: anyHost, client: redirect.SameHost(3), want: redirect.ErrPolicy},
		"the judge's":                  {judge: never, client: anyHost, want: redirect.ErrPolicy},
		"the context's":                {context: never, want: redirect.ErrPolicy},
		"the judge's over a context's": {judge: never, context: anyHost, want: redirect.ErrPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			eachClient(t, func(t *testing.T, w *web) {
				w.layer.Policy = c.client
				judge := &redirect.Transport{Next: w.layer, Policy: c.judge}
				client := &http.Client{Transport: judge, CheckRedirect: judge.CheckRedirect(nil, w.client.CheckRedirect)}
				call := layer.Begin(Get(redirect.WithPolicy(t.Context(), c.context), "http://example.com/"))
				call.RedirectOverride = judge
				w.move("example.com/", 302, "http://other/")
				resp := Open(t)(client.Do(call.Request))
				WantIs(t, redirect.Refusal(resp), c.want)
				Equal(t, "arrived", resp.StatusCode == 200, c.want == nil)
				Equal(t, "log", w.log.String(), "")
			})
		})
	}
}

func TestAHostInAnotherSpellingIsTheSameHost(t *testing.T) {
	type outcome struct{ Followed, Credentials bool }
	for _, c := range []struct {
		home, target string
		want         outcome
	}{
		{"example.com", "Example.COM:", outcome{true, true}},
		{"example.com:080", "example.com", outcome{true, true}},
		{"bücher.example", "XN--BCHER-KVA.example", outcome{true, true}},
		{"xn--bcher-kva.example", "BÜCHER.example", outcome{true, true}},
		{"[2001:db8::a]", "[2001:DB8:0:0::A]:80", outcome{true, true}},
		{"[fe80::a%25eth0]", "[FE80::A%25eth0]", outcome{true, true}},
		{"example.com.", "example.com", outcome{true, false}},
		{"example.com", "example.com.", outcome{true, false}},
		{"[fe80::a%25eth0]", "[fe80::a%25ETH0]", outcome{}},
		{"[fe80::a%25eth0]", "[fe80::a]", outcome{}},
		{"ς.example", "σ.example", outcome{}},
	} {
		t.Run(c.home+" to "+c.target, func(t *testing.T) {
			eachClient(t, func(t *testing.T, w *web) {
				w.layer.Next = editing(w.layer.Next, func(r *http.Request) { r.Host = "server" })
				w.move("server/", 302, "http://"+c.target+"/b")
				Open(t)(w.client.Do(Get(t.Context(), "http://"+c.home+"/", "Authorization", "secret")))
				seen := w.seen("Authorization")
				Equal(t, "outcome", outcome{len(seen) == 2, len(seen) == 2 && seen[1] != ""}, c.want)
			})
		})
	}
}
