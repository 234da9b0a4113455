package access

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/secret/reload"
)

// Config is a server's flags for security.
type Config struct {
	TLS        auth.Files
	MutualTLS  bool
	Identities string
}

// Guard secures the listeners of one process. The zero value lets anyone do anything, unencrypted.
type Guard struct {
	// Own is how the server calls the other members.
	Own auth.Credentials
	// Refused, if set, is told the kind of each refusal.
	Refused func(kind error)

	mutual     bool
	identities *reload.Value[identitiesFile]
	complain   rate.Sometimes
}

// NewGuard reads the files, and follows them from then on.
func NewGuard(config Config) (g *Guard, err error) {
	g = &Guard{mutual: config.MutualTLS, complain: rate.Sometimes{First: 10, Interval: time.Second}}
	if config == (Config{}) {
		return g, nil
	}
	if config.TLS.CA == "" || config.TLS.Cert == "" || config.TLS.Key == "" {
		return nil, errors.New("give all of --tls-ca, --tls-cert and --tls-key: servers know each other by their certificates")
	}
	if g.Own, err = config.TLS.Load(); err != nil {
		return nil, err
	}
	if config.Identities != "" {
		g.identities, err = reload.New((&identitiesReader{name: config.Identities}).read)
	}
	return g, err
}

// Authenticates reports whether callers must prove who they are, which implies TLS.
func (g *Guard) Authenticates() bool { return g.mutual || g.identities != nil }

// caller is what a call has shown. It is judged anew at each use, so that a revocation reaches open streams.
type caller struct {
	address     string
	certificate *x509.Certificate
	tokenHash   *[sha256.Size]byte
}

func newCaller(address string, state *tls.ConnectionState, token string, hasToken bool) caller {
	c := caller{address: address}
	if state != nil && len(state.VerifiedChains) > 0 {
		c.certificate = state.VerifiedChains[0][0]
	}
	if hasToken {
		c.tokenHash = new(sha256.Sum256([]byte(token)))
	}
	return c
}

// identify returns an identity, or why there is none.
func (g *Guard) identify(c caller) (_ *Identity, problem string) {
	if g.identities == nil {
		return anyone, ""
	}
	file := g.identities.Get()
	switch {
	case c.tokenHash != nil:
		return file.tokens[*c.tokenHash], "no identity has this token"
	case c.certificate == nil:
		return nil, "this server needs a token, or a client certificate from its CA"
	}
	if n := slices.IndexFunc(file.Identities, func(i *Identity) bool { return i.matches(c.certificate) }); n >= 0 {
		return file.Identities[n], ""
	}
	return nil, fmt.Sprintf("no identity has a certificate for %q", namesIn(c.certificate))
}

// check fails with a *failure.Error.
func (g *Guard) check(c caller, right Right, names ...string) (*Identity, error) {
	identity, problem := g.identify(c)
	kind := failure.ErrUnauthenticated
	if identity != nil {
		if kind, problem = failure.ErrPermissionDenied, identity.lacks(right, names); problem == "" {
			return identity, nil
		}
	}
	g.complain.Do(func() { slog.Warn("refused a call", "from", c.address, "reason", problem) })
	if g.Refused != nil {
		g.Refused(kind)
	}
	return nil, &failure.Error{Kind: kind, Detail: problem}
}
