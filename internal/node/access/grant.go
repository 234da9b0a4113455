package access

import "crypto/tls"

// Grant is the rights of a caller who came by Kafka's protocol, as they are for one request.
type Grant struct {
	guard    *Guard
	caller   caller
	identity *Identity
}

// Identify fails for a caller without any right. token is nil if none was shown.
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

// Has is Require that is not counted or logged.
func (g Grant) Has(name string, write bool) bool { return g.identity.Has(rightTo(write), name) }

// Require says why the caller may not read, or write, what starts with name.
func (g Grant) Require(name string, write bool) error {
	_, err := g.guard.check(g.caller, rightTo(write), name)
	return err
}
