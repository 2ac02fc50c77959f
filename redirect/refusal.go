package redirect

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/steady/steady/internal/body"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/origin"
)

// The reasons that [Refusal] gives.
var (
	ErrPolicy          = errors.New("redirect: the policy does not allow it")
	ErrInsecure        = errors.New("redirect: from https to http, or to another scheme")
	ErrStreamedBody    = errors.New("redirect: the request's body cannot be sent again")
	ErrUntracked       = errors.New("redirect: middleware replaced Response.Request, which holds the chain's state")
	ErrCredentialBelow = errors.New("redirect: middleware below steady would send its credential to another server; " +
		"order the middleware above steady, with steady's Transport as its base")
)

// Refusal returns why resp, a redirect, was not followed: an error that matches [ErrPolicy],
// [ErrInsecure], [ErrStreamedBody], [ErrCredentialBelow], [ErrUntracked], [ErrTooMany] or
// [http.ErrNoLocation], or one for a malformed Location. It returns nil for any
// other response, and for a redirect that no [Transport] objects to.
func Refusal(resp *http.Response) error {
	if resp == nil || !layer.IsRedirectStatus(resp.StatusCode) {
		return nil
	}
	if _, err := Location(resp); err != nil {
		return err
	}
	chain := layer.ChainOf(resp)
	reason := chain.Refusal
	for _, s := range chain.Layers {
		reason = cmp.Or(reason, s.Verdict())
	}
	return reason
}

// repeatRedirect answers a refused hop with the redirect that led to it. An empty
// first Location is the one thing that makes http.Client stop. Set-Cookie is
// left out: the Jar has had it, and would now file it under the refused host.
func repeatRedirect(hop *http.Request, kept *keptBody, reason error) *http.Response {
	body.Discard(hop)
	resp := new(*hop.Response)
	resp.Header = layer.CloneHeader(resp.Header)
	resp.Header.Del("Set-Cookie")
	hideLocation(resp.Header)
	resp.Body = kept.again()
	if resp.ContentLength == 0 {
		resp.Body = http.NoBody
	}
	layer.UpdateChain(resp, hop, func(c *layer.Chain) { c.Refusal = reason })
	return resp
}

// warn logs that hop was refused, if the program did not ask for that.
func (r route) warn(hop *http.Request, reason error) {
	var message string
	switch {
	case layer.SettingsOf(hop).RedirectOverride != nil: // A download fails with the reason.
		return
	case errors.Is(reason, ErrCredentialBelow):
		message = "redirect not followed"
	case errors.Is(reason, ErrPolicy) && r.policy == defaultPolicy:
		message = "redirect to another host not followed; to follow it, set Redirect.Policy to redirect.AnyHost(10)"
	default:
		return
	}
	from := origin.Of(r.first.URL)
	if r.owner.warnings.Allow(from, time.Now()) {
		logger := cmp.Or(r.owner.Logger, layer.ChainOf(hop.Response).Logger, slog.Default())
		logger.LogAttrs(hop.Context(), slog.LevelWarn, message,
			slog.String("origin", from.String()), slog.String("target", origin.Of(hop.URL).String()), slog.String("reason", reason.Error()))
	}
}
