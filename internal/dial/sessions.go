package dial

import (
	"crypto/sha256"
	"crypto/tls"
	"slices"
)

// scopedSessions narrows crypto/tls's cache key, which is only the server's name.
type scopedSessions struct {
	cache   tls.ClientSessionCache
	scope   string
	offered bool // the handshake was given a ticket
}

func (s *scopedSessions) Get(key string) (*tls.ClientSessionState, bool) {
	session, found := s.cache.Get(s.scope + key)
	s.offered = found && session != nil
	return session, found
}

func (s *scopedSessions) Put(key string, session *tls.ClientSessionState) {
	s.cache.Put(s.scope+key, session)
}

// sessionScope ties a session to one port, proxy and client identity.
func sessionScope(address string, target Target, config *tls.Config) string {
	scope := []byte(address + " ")
	if target.Proxy != nil {
		scope = append(scope, target.Proxy.String()...)
	}
	for _, identity := range config.Certificates {
		scope = append(scope, slices.Concat(identity.Certificate...)...)
	}
	digest := sha256.Sum256(scope)
	return string(digest[:])
}

// tickets is one dial's way back from resumption. A server that fails with a ticket and
// succeeds without gets no more of them: an entry under the bare scope remembers that.
type tickets struct {
	cache     tls.ClientSessionCache
	failed    string // the scope of a handshake that failed with a ticket
	withdrawn bool
}

func (t *tickets) allow(scope string) bool {
	_, refuses := t.cache.Get(scope)
	return !refuses && !t.withdrawn
}

// withdraw reports whether to try again, without tickets.
func (t *tickets) withdraw() bool {
	again := t.failed != "" && !t.withdrawn
	t.withdrawn = true
	return again
}

func (t *tickets) succeeded() {
	if t.withdrawn {
		t.cache.Put(t.failed, new(tls.ClientSessionState))
	}
}
