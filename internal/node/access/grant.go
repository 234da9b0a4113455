package access

import "crypto/tls"

// Grant holds the rights of a Kafka client for the length of one request, and implements kafka.Rights. The
// broker calls Identify for each request, so a revocation also reaches open connections.
type Grant struct {
	guard    *Guard
	caller   caller
	identity *Identity
}

// Identify authenticates a Kafka client, and fails if it is unknown or has no right at all. state is nil
// without TLS, and token is nil if the client has sent no SASL password.
func (g *Guard) Identify(address string, state *tls.ConnectionState, token *string) (grant Grant, err error) {
	grant = Grant{guard: g, caller: newCaller(address, state, "", false)}
	if token != nil {
		grant.caller = newCaller(address, state, *token, true)
	}
	grant.identity, err = g.check(grant.caller, Connect)
	return grant, err
}

func rightTo(write bool) Right {
	if write {
		return Write
	}
	return Read
}

// Has reports whether the caller may read the names that start with name or, if write is set, write them.
// Unlike Require it does not log or count a refusal, so it suits filtering a listing.
func (g Grant) Has(name string, write bool) bool { return g.identity.Has(rightTo(write), name) }

// Require fails unless the caller may read the names that start with name or, if write is set, write them. It
// logs and counts a refusal.
func (g Grant) Require(name string, write bool) error {
	_, err := g.guard.check(g.caller, rightTo(write), name)
	return err
}
