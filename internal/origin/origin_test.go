package origin_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/steady/steady/internal/origin"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func TestEachFormOfAHostHasOneOriginAndAnAddressToDial(t *testing.T) {
	for text, want := range map[string][2]string{
		"HTTP://Example.COM/a":        {"http://example.com:80", "Example.COM:80"},
		"https://u:p@example.com:/":   {"https://example.com:443", "example.com:443"},
		"https://example.com:0443":    {"https://example.com:443", "example.com:443"},
		"http://example.com:000":      {"http://example.com:0", "example.com:0"},
		"http://example.com.":         {"http://example.com.:80", "example.com.:80"},
		"http://BÜCHER.example":       {"http://xn--bcher-kva.example:80", "xn--bcher-kva.example:80"},
		"http://b%C3%BCcher.example.": {"http://xn--bcher-kva.example.:80", "xn--bcher-kva.example.:80"},
		"http://XN--BCHER-KVA":        {"http://xn--bcher-kva:80", "XN--BCHER-KVA:80"},
		"http://my_service":           {"http://my_service:80", "my_service:80"},
		"http://[2001:DB8:0::01]:81":  {"http://[2001:db8::1]:81", "[2001:DB8:0::01]:81"},
		"http://[FE80::1%25Eth0]:":    {"http://[fe80::1%Eth0]:80", "[FE80::1%Eth0]:80"},
	} {
		u, err := url.Parse(text)
		WantIs(t, err, nil)
		Equal(t, text, [2]string{origin.Of(u).String(), origin.Address(u)}, want)
	}
}

func TestANameTellsACredentialInAnyLetterCase(t *testing.T) {
	for want, names := range map[bool]string{
		true: `Authorization Proxy-Authorization WWW-Authenticate Cookie Cookie2 X-Api-Key X-ApiKey api_key Private-Token
			X-Amz-Security-Token X-Csrf-Token X-CSRFToken X-XSRF X-Auth X-AuthToken X-OAuth2 X-Authorisation X-AccessKeyId
			Ocp-Apim-Subscription-Key X-ClientSecret JSESSIONID Mcp-Session-Id X-Sid X-GitHub-OTP Cf-Access-Jwt-Assertion
			X-Hub-Signature-256 X-Password DPoP X-Author-Token X-Monkey-Key Idempotency-Key-Secret`,
		false: `Author X-Author-Name :authority Keep-Alive X-Monkey X-Keyword X-Keyboard-Layout Sec-WebSocket-Key Idempotency-Key
			X-Idempotency-Key X-IdempotencyKey idempotency_key Accept Content-Type User-Agent Range If-Range X-Request-Id
			Traceparent Tracestate Baggage X-B3-TraceId X-Amzn-Trace-Id X-Bypass-Cache X-Client-Side X-Design X-Secretary`,
	} {
		for name := range strings.FieldsSeq(names) {
			for _, spelled := range []string{name, strings.ToLower(name), strings.ToUpper(name)} {
				Equal(t, spelled, origin.IsCredential(spelled), want)
			}
		}
	}
}
