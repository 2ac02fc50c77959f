package origin

import "strings"

var credentialWords = []string{"auth", "token", "key", "secret", "session", "cookie", "password", "credential", "signature"}

// IsCredential reports whether a header's name, in any letter case, says that its value is a secret.
func IsCredential(name string) bool {
	name = strings.ToLower(name)
	if name == "sec-websocket-key" || strings.HasSuffix(name, "idempotency-key") {
		return false
	}
	for _, word := range credentialWords {
		if strings.Contains(name, word) {
			return true
		}
	}
	return false
}
