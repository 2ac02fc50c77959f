package layer

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/steady/steady/internal/origin"
)

// A Chain is what the layers remember from a redirect to the hop that follows it. It travels
// in the context of the redirect's Request, which the hop finds through its Response field.
type Chain struct {
	// Started is when the first request was sent, if a Timeout needs to know.
	Started time.Time
	// Logger is for a redirect layer that has none of its own.
	Logger *slog.Logger
	// Layers has an entry for each redirect layer that the response passed, the outermost first.
	Layers []LayerState
	// Jar is the client's, if its CheckRedirect has told.
	Jar http.CookieJar
	// MethodFixed tells that the hop's method and body are as they are meant to be.
	MethodFixed bool
	// Refusal is why the hop was not sent.
	Refusal error

	followed *urlSet // shared by every copy
}

// LayerState is one redirect layer's own view of a [Chain]. Middleware between two layers makes theirs differ.
type LayerState interface { //nolint:revive // "State" would not say whose.
	// Verdict returns why the layer refuses the hop to the Location, or nil.
	Verdict() error
}

type urlSet struct {
	mu   sync.Mutex
	urls []string
}

type chainKey struct{}

func chainIn(req *http.Request) *Chain {
	if req == nil {
		return nil
	}
	chain, _ := req.Context().Value(chainKey{}).(*Chain)
	return chain
}

// ChainOf returns the Chain of resp, which may be nil. It is zero if there is none.
func ChainOf(resp *http.Response) Chain {
	if resp != nil {
		if chain := chainIn(resp.Request); chain != nil {
			return *chain
		}
	}
	return Chain{}
}

// UpdateChain gives resp, which answered req, a changed copy of its Chain, or a new one.
func UpdateChain(resp *http.Response, req *http.Request, change func(*Chain)) {
	if resp.Request == nil {
		resp.Request = req
	}
	chain := ChainOf(resp)
	// What came down in req's context belongs to an earlier response.
	if chainIn(resp.Request) == chainIn(req) || chain.followed == nil {
		chain = Chain{followed: new(urlSet)}
	}
	change(&chain)
	resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), chainKey{}, &chain))
}

// MarkFollowed records that the hop has been sent to u. Each layer may know it by another URL.
func (c Chain) MarkFollowed(u *url.URL) {
	if c.followed != nil && u != nil {
		c.followed.mu.Lock()
		defer c.followed.mu.Unlock()
		c.followed.urls = append(c.followed.urls, resource(u))
	}
}

// Followed reports whether the hop has been sent, and whether it went to u.
func (c Chain) Followed(u *url.URL) (followed, sameURL bool) {
	if c.followed == nil || u == nil {
		return false, false
	}
	c.followed.mu.Lock()
	defer c.followed.mu.Unlock()
	return len(c.followed.urls) > 0, slices.Contains(c.followed.urls, resource(u))
}

// resource spells u without what a layer may add or take off: userinfo and fragment.
func resource(u *url.URL) string { return origin.Of(u).String() + u.RequestURI() }

// IsRedirect reports whether http.Client would follow resp.
func IsRedirect(resp *http.Response) bool {
	return IsRedirectStatus(resp.StatusCode) && resp.Header.Get("Location") != ""
}

// IsRedirectStatus reports whether http.Client follows this status, given a Location.
func IsRedirectStatus(code int) bool {
	switch code {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}

// Restore hides from the caller that sent went down in place of original: the
// response's Request gets the caller's context back, and keeps its [Chain].
func Restore(resp *http.Response, original, sent *http.Request) {
	if resp.Request == nil {
		resp.Request = sent
	}
	switch {
	case sent == original:
	// Middleware may have edited sent in place, which a redirect layer has to see.
	case resp.Request == sent && !IsRedirectStatus(resp.StatusCode):
		resp.Request = original
	default:
		ctx := original.Context()
		if chain := chainIn(resp.Request); chain != nil {
			ctx = context.WithValue(ctx, chainKey{}, chain)
		}
		if Rerouted(resp, nil) {
			ctx = context.WithValue(ctx, reroutedKey{}, resp)
		}
		resp.Request = resp.Request.WithContext(ctx)
		setCancelChannel(resp.Request, cancelChannel(original))
	}
}
