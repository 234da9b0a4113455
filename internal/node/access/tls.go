package access

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"

	"github.com/daybook-storage/daybook/internal/secret/reload"
)

// ServeAs checks that other servers with the same security files would accept this server's certificate when
// they dial host, and would identify it as a Member. From then on, a changed certificate that is not valid for
// host is ignored, and the last good one stays in use. Without TLS, ServeAs does nothing.
func (g *Guard) ServeAs(host string) error {
	files := g.Own.TLS
	if files == nil {
		return nil
	}
	checked, err := reload.New(func() (*tls.Config, error) {
		config := files()
		if err := g.verifyOwn(config, host); err != nil {
			return nil, err
		}
		return config, nil
	})
	if err != nil {
		return err
	}
	g.Own.TLS = checked.Get

	if own := g.Certificate(); !g.isMember(own) {
		return fmt.Errorf("--tls-cert is for %q; list one of these under an identity with `member: true`, before any other that matches",
			namesIn(own))
	}
	if g.identities == nil {
		slog.Warn("without --identities, whoever can connect may do everything", "mutual_tls", g.mutual)
	}
	return nil
}

func (g *Guard) isMember(certificate *x509.Certificate) bool {
	identity, _ := g.identify(caller{certificate: certificate})
	return identity != nil && identity.Member
}

// Certificate returns the server's current certificate. The server must have TLS.
func (g *Guard) Certificate() *x509.Certificate { return g.Own.TLS().Certificates[0].Leaf }

// verifyOwn verifies the certificate in config against the CAs in config: as the certificate of a server at
// host and, if callers must authenticate, also as a client certificate.
func (g *Guard) verifyOwn(config *tls.Config, host string) error {
	own := config.Certificates[0]
	intermediates := x509.NewCertPool()
	for _, encoded := range own.Certificate[1:] {
		if certificate, err := x509.ParseCertificate(encoded); err == nil {
			intermediates.AddCert(certificate)
		}
	}

	asServer := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: intermediates, DNSName: host}
	if _, err := own.Leaf.Verify(asServer); err != nil {
		return fmt.Errorf("--tls-cert is no good for a server at %s under --tls-ca: %w", host, err)
	}
	asClient := x509.VerifyOptions{
		Roots:         config.RootCAs,
		Intermediates: intermediates,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if _, err := own.Leaf.Verify(asClient); err != nil && g.Authenticates() {
		return fmt.Errorf("--tls-cert must also allow clientAuth, since servers call each other: %w", err)
	}
	return nil
}

// ServerTLS returns the TLS configuration for a listener that offers the given ALPN protocols, or nil if the
// server has no TLS. Each handshake uses the current certificate and CAs.
func (g *Guard) ServerTLS(protocols ...string) *tls.Config {
	current := g.Own.TLS
	if current == nil {
		return nil
	}
	clients := tls.NoClientCert
	if g.mutual {
		clients = tls.RequireAndVerifyClientCert
	} else if g.identities != nil {
		clients = tls.VerifyClientCertIfGiven
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		own := current()
		return &tls.Config{
			MinVersion:   tls.VersionTLS12,
			Certificates: own.Certificates,
			ClientCAs:    own.RootCAs,
			ClientAuth:   clients,
			NextProtos:   protocols,
			// By resuming a session, a client could still connect after its CA has been removed.
			SessionTicketsDisabled: true,
		}, nil
	}}
}
