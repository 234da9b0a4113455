package access

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"

	"github.com/daybook-storage/daybook/internal/secret/reload"
)

// ServeAs refuses, now and at each change, a certificate that other members with the same files would refuse at host.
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
		return fmt.Errorf("--tls-cert is for %q; list one of these under an identity with `member: true`, before any other that matches", namesIn(own))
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

// Certificate is the one in use, on a server with TLS.
func (g *Guard) Certificate() *x509.Certificate { return g.Own.TLS().Certificates[0].Leaf }

func (g *Guard) verifyOwn(config *tls.Config, host string) error {
	own, intermediates := config.Certificates[0], x509.NewCertPool()
	for _, encoded := range own.Certificate[1:] {
		if certificate, err := x509.ParseCertificate(encoded); err == nil {
			intermediates.AddCert(certificate)
		}
	}
	if _, err := own.Leaf.Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: intermediates, DNSName: host}); err != nil {
		return fmt.Errorf("--tls-cert is no good for a server at %s under --tls-ca: %w", host, err)
	}
	asClient := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if _, err := own.Leaf.Verify(asClient); err != nil && g.Authenticates() {
		return fmt.Errorf("--tls-cert must also allow clientAuth, since servers call each other: %w", err)
	}
	return nil
}

// ServerTLS is nil for a server without TLS.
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
		// A resumed session would outlast the removal of its CA.
		return &tls.Config{
			MinVersion: tls.VersionTLS12, Certificates: own.Certificates, ClientCAs: own.RootCAs, ClientAuth: clients,
			NextProtos: protocols, SessionTicketsDisabled: true,
		}, nil
	}}
}
