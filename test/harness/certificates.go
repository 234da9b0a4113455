package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/auth"
)

// CA is a certificate authority that signs certificates for 127.0.0.1.
type CA struct {
	t testing.TB
	// File is the path of the CA's own certificate.
	File        string
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA returns a CA with a new key.
func NewCA(t testing.TB) *CA {
	ca := &CA{t: t}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	ca.certificate, ca.key = ca.sign(template)
	ca.File = ca.write("CERTIFICATE", ca.certificate.Raw)
	return ca
}

// Issue signs a certificate with the common name given, and returns its files. Without usages, the
// certificate is valid both for a server and for a client.
func (ca *CA) Issue(name string, usages ...x509.ExtKeyUsage) auth.Files {
	if usages == nil {
		usages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	certificate, key := ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usages,
	})
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(ca.t, err)
	return auth.Files{CA: ca.File, Cert: ca.write("CERTIFICATE", certificate.Raw), Key: ca.write("PRIVATE KEY", encodedKey)}
}

// sign makes a key and a certificate for it. The CA's own certificate, which comes first, signs itself.
func (ca *CA) sign(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(ca.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := ca.certificate, ca.key
	if parent == nil {
		parent, signer = template, key
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	require.NoError(ca.t, err)
	certificate, err := x509.ParseCertificate(encoded)
	require.NoError(ca.t, err)
	return certificate, key
}

func (ca *CA) write(kind string, content []byte) string {
	return WriteFile(ca.t, filepath.Join(ca.t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content})))
}
