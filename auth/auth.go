// Package auth is how a program secures its connections to Daybook and to ZooKeeper.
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

// ErrInvalid means that files cannot be used as credentials.
var ErrInvalid = errors.New("unusable credentials")

// Credentials say whom a client trusts and who it is. The zero value is anonymous and unencrypted.
type Credentials struct {
	// TLS is called before each connection. Its result is not changed.
	TLS func() *tls.Config
	// Token is called before each call. It needs TLS, and names the caller in place of a certificate.
	Token func() string
}

// Files are the paths of credentials. Any one of them turns TLS on.
type Files struct {
	// CA has the PEM certificates that servers' must be signed by. The default is the system's.
	CA string
	// Cert and Key are the PEM certificate chain and private key that identify the caller.
	Cert, Key string
	// Token holds a bearer token.
	Token string
}

// Load returns credentials that follow the files within a second. While a changed
// file is unusable, as between a new certificate and its key, the last good one serves.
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
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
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
