// Package auth holds the credentials with which a program connects to Daybook: its TLS configuration and an
// optional bearer token. Load them from files with [Files.Load], and put the result in the options of package
// tier1, tier2 or ledger. The same files can configure TLS to ZooKeeper. docs/security.md explains how to
// secure a cluster.
package auth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/daybook-storage/daybook/internal/secret"
	"github.com/daybook-storage/daybook/internal/secret/reload"
)

// ErrInvalid is wrapped by the error of Files.Load if a file is missing or cannot be used.
var ErrInvalid = errors.New("unusable credentials")

// Credentials say which servers a client trusts, and how the client proves who it is. The zero value is
// anonymous and unencrypted.
type Credentials struct {
	// TLS returns the configuration for a new connection, and is called before each one. Daybook does not
	// modify the result. If the field is nil, connections are unencrypted.
	TLS func() *tls.Config
	// Token returns the bearer token, and is called before each call to a server. It requires TLS. A server
	// identifies a client that sends a token by the token, and not by its certificate.
	Token func() string
}

// Files holds the paths of the files from which credentials are loaded. Setting any field turns TLS on.
type Files struct {
	// CA is a PEM file of the certificate authorities that sign the servers' certificates. If it is empty, the
	// system's authorities are trusted.
	CA string
	// Cert and Key are PEM files of the client's certificate chain and private key. Set both or neither.
	Cert, Key string
	// Token is a file that holds a bearer token on one line.
	Token string
}

// Load reads the files and returns credentials that pick up changes to them within a second. While changed
// files are unusable, as when a certificate has been replaced and its key not yet, the last good version stays
// in use.
func (f Files) Load() (Credentials, error) {
	if f == (Files{}) {
		return Credentials{}, nil
	}
	config, err := reload.New(f.readTLS)
	if err != nil {
		return Credentials{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	credentials := Credentials{TLS: config.Get}
	if f.Token != "" {
		token, err := reload.New(f.readToken)
		if err != nil {
			return Credentials{}, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		credentials.Token = func() string { return *token.Get() }
	}
	return credentials, nil
}

func (f Files) readToken() (*string, error) {
	token, err := secret.Read(f.Token)
	if err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	return &token, nil
}

func (f Files) readTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.CA != "" {
		authorities, err := secret.ReadText(f.CA)
		if err != nil {
			return nil, fmt.Errorf("CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("CA: %s has no certificate in PEM form", f.CA)
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("a certificate and its key go together; give both")
	}
	if f.Cert != "" {
		certificate, err := f.readKeyPair()
		if err != nil {
			return nil, fmt.Errorf("certificate %s with key %s: %w", f.Cert, f.Key, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func (f Files) readKeyPair() (tls.Certificate, error) {
	certificate, certificateErr := secret.ReadText(f.Cert)
	key, keyErr := secret.ReadText(f.Key)
	if err := cmp.Or(certificateErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}
