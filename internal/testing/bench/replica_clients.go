package main

import (
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-cleanhttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testorigin"
)

// settings are what a user who expects a scenario would set. Each client gets its nearest equivalent.
type settings struct{ attemptTimeout, hedgeAfter time.Duration }

// resilientClient is a library, set up to survive bad replicas.
type resilientClient struct {
	name  string
	build func(*http.Transport, settings) *http.Client
}

const failsafeName = "failsafe-go"

var resilientClients = []resilientClient{
	{ours, resilientSteady},
	{stock, func(base *http.Transport, _ settings) *http.Client { return &http.Client{Transport: base} }},
	{"retryablehttp", resilientRetryable},
	{failsafeName, resilientFailsafe},
}

// The peers retry as often as steady, and after pauses that suit the service and the deadline.
const (
	peerRetries              = 2
	peerPause, peerLongPause = 10 * time.Millisecond, 100 * time.Millisecond
)

// carefulBase keeps a connection for every caller and hedge, and leaves a silent address as
// soon as net.Dialer can: it gives each address its share of Timeout, but no less than 2 s.
func carefulBase(dialer *net.Dialer) *http.Transport {
	dialer.Timeout = replicaCount * 2 * time.Second
	base := cleanhttp.DefaultPooledTransport()
	base.DialContext, base.TLSClientConfig, base.Proxy = dialer.DialContext, testorigin.ClientTLS(), nil
	base.MaxIdleConnsPerHost = base.MaxIdleConns
	return base
}

func resilientSteady(base *http.Transport, s settings) *http.Client {
	client := &http.Client{Transport: base}
	transport := steady.Install(client)
	transport.Retry.AttemptTimeout, transport.Retry.HedgeAfter = s.attemptTimeout, s.hedgeAfter
	return client
}

func resilientRetryable(base *http.Transport, s settings) *http.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient = &http.Client{Transport: base, Timeout: cmp.Or(s.attemptTimeout, s.hedgeAfter)} // It cannot hedge.
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax, client.Logger = peerRetries, peerPause, peerLongPause, nil
	return client.StandardClient()
}

func resilientFailsafe(base *http.Transport, s settings) *http.Client {
	retries := failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(peerRetries).WithBackoff(peerPause, peerLongPause).
		OnRetryScheduled(func(e failsafe.ExecutionScheduledEvent[*http.Response]) {
			if resp := e.LastResult(); resp != nil {
				_ = resp.Body.Close()
			}
		})
	policies := []failsafe.Policy[*http.Response]{retries.ReturnLastFailure().Build()}
	if s.hedgeAfter > 0 {
		policies = append(policies, hedgepolicy.NewWithDelay[*http.Response](s.hedgeAfter))
	}
	if s.attemptTimeout > 0 {
		policies = append(policies, timeout.New[*http.Response](s.attemptTimeout))
	}
	return &http.Client{Transport: failsafehttp.NewRoundTripper(base, policies...)}
}
