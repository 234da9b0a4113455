package access

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/secret/reload"
)

// Config holds a server's security flags.
type Config struct {
	TLS auth.Files
	// MutualTLS refuses every connection that has no client certificate from TLS.CA.
	MutualTLS bool
	// Identities is the path of the identities file. If it is empty, whoever can connect has every right.
	Identities string
}

// Guard secures the listeners of one process. The zero value lets anyone do anything, unencrypted.
type Guard struct {
	// Own holds the server's certificate and CAs. The server uses them on its listeners, and for its calls to
	// other servers.
	Own auth.Credentials
	// Refused, if set, is called for each refusal, with failure.ErrUnauthenticated or
	// failure.ErrPermissionDenied.
	Refused func(kind error)

	mutual bool
	// identities is nil on a server without an identities file.
	identities *reload.Value[identitiesFile]
	// logRefusal limits how often refusals are logged.
	logRefusal rate.Sometimes
}

// NewGuard loads the files that config names. The Guard picks up later changes to them.
func NewGuard(config Config) (g *Guard, err error) {
	g = &Guard{mutual: config.MutualTLS, logRefusal: rate.Sometimes{First: 10, Interval: time.Second}}
	if config == (Config{}) {
		return g, nil
	}
	if config.TLS.CA == "" || config.TLS.Cert == "" || config.TLS.Key == "" {
		return nil, errors.New("give all of --tls-ca, --tls-cert and --tls-key: servers know each other by their certificates")
	}
	g.Own, err = config.TLS.Load()
	if err != nil {
		return nil, err
	}
	if config.Identities != "" {
		g.identities, err = reload.New((&identitiesReader{name: config.Identities}).read)
	}
	return g, err
}

// Authenticates reports whether callers must prove who they are, which implies TLS.
func (g *Guard) Authenticates() bool { return g.mutual || g.identities != nil }

// caller holds the credentials that a call has presented. They are matched to an identity again at each check,
// so that a revocation also reaches open streams.
type caller struct {
	address string
	// certificate is the client certificate that TLS has verified, or nil.
	certificate *x509.Certificate
	// tokenHash is nil if the caller has sent no token.
	tokenHash *[sha256.Size]byte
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

// identify returns the caller's identity, or nil and the reason why there is none. A caller that has sent a
// token is identified by the token alone, even if it also has a certificate.
func (g *Guard) identify(c caller) (identity *Identity, problem string) {
	if g.identities == nil {
		return anyone, ""
	}
	file := g.identities.Get()
	if c.tokenHash != nil {
		if identity := file.tokens[*c.tokenHash]; identity != nil {
			return identity, ""
		}
		return nil, "no identity has this token"
	}
	if c.certificate == nil {
		return nil, "this server needs a token, or a client certificate from its CA"
	}
	for _, identity := range file.Identities {
		if identity.matches(c.certificate) {
			return identity, ""
		}
	}
	return nil, fmt.Sprintf("no identity has a certificate for %q", namesIn(c.certificate))
}

// check returns the caller's identity if it has right, and has it on each of names. Otherwise check logs and
// counts the refusal, and returns a *failure.Error of kind ErrUnauthenticated or ErrPermissionDenied.
func (g *Guard) check(c caller, right Right, names ...string) (*Identity, error) {
	identity, problem := g.identify(c)
	kind := failure.ErrUnauthenticated
	if identity != nil {
		problem = identity.explainRefusal(right, names)
		if problem == "" {
			return identity, nil
		}
		kind = failure.ErrPermissionDenied
	}

	g.logRefusal.Do(func() { slog.Warn("refused a call", "from", c.address, "reason", problem) })
	if g.Refused != nil {
		g.Refused(kind)
	}
	return nil, &failure.Error{Kind: kind, Detail: problem}
}
