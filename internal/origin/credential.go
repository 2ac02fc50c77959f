package origin

import (
	"slices"
	"strings"
)

var (
	// These mark a credential anywhere in a word, as in "Accesstoken" and "Jsessionid".
	credentialStems = strings.Fields(`apikey assertion auth bearer cookie credential csrf hmac jwt oidc
		passcode passphrase passwd password secret sessid session signature token xsrf`)
	// These are too short to be looked for within a word.
	credentialWords = strings.Fields(`dpop keys mfa otp pass pwd sid sig totp`)
	// These only look like one.
	innocentWords = strings.Fields(`author authored authorid authoring authoritative authority authorname authors coauthor
		donkey hockey hotkey jockey monkey turkey turnkey whiskey obsession possession secretariat secretary tokenizer`)
)

// IsCredential reports whether the name of a header or parameter, in any letter case, says that its value is a secret.
func IsCredential(name string) bool {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return r < 'a' || r > 'z' })
	if joined := strings.Join(words, ""); joined == "secwebsocketkey" || strings.HasSuffix(joined, "idempotencykey") {
		return false
	}
	return slices.ContainsFunc(words, isCredentialWord)
}

func isCredentialWord(word string) bool {
	if slices.Contains(innocentWords, word) {
		return false
	}
	return slices.Contains(credentialWords, word) ||
		strings.HasSuffix(word, "key") || strings.HasSuffix(word, "keyid") || // "key" begins too many other words.
		slices.ContainsFunc(credentialStems, func(stem string) bool { return strings.Contains(word, stem) })
}
