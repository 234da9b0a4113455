// Package clusterflags defines the flags for TLS and for ZooKeeper, which the commands bookie and ledgerctl
// share.
package clusterflags

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/secret"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
)

// AddTLS defines the flags for the CAs that a program trusts, and for its own certificate and key.
func AddTLS(flags *pflag.FlagSet, files *auth.Files) {
	flags.StringVar(&files.CA, "tls-ca", "", "PEM `file` of the CAs that sign the cluster's certificates")
	flags.StringVar(&files.Cert, "tls-cert", "", "PEM `file` of this program's certificate")
	flags.StringVar(&files.Key, "tls-key", "", "PEM `file` of its private key")
}

// ZooKeeper holds the flags that say how to connect to a cluster's ZooKeeper.
type ZooKeeper struct {
	url, authFile  string
	tls            auth.Files
	sessionTimeout time.Duration
}

// AddTo defines --metadata and the flags that go with it.
func (z *ZooKeeper) AddTo(flags *pflag.FlagSet) {
	flags.StringVar(&z.url, "metadata", "", "ZooKeeper `URL`: zk://host:2181,host:2181/daybook")
	flags.StringVar(&z.authFile, "metadata-auth-file", "",
		"`file` with user:password for ZooKeeper, to whom alone the metadata is then open")
	flags.StringVar(&z.tls.CA, "metadata-tls-ca", "", "PEM `file` of the CAs that sign ZooKeeper's certificates; it turns TLS on")
	flags.StringVar(&z.tls.Cert, "metadata-tls-cert", "", "PEM `file` of the certificate to show ZooKeeper")
	flags.StringVar(&z.tls.Key, "metadata-tls-key", "", "PEM `file` of its private key")
	flags.DurationVar(&z.sessionTimeout, "session-timeout", 10*time.Second, "ZooKeeper session timeout")
}

// URL returns the value of --metadata, which is empty if the flag was not given.
func (z *ZooKeeper) URL() string { return z.url }

// Dial validates the flags, loads the credentials that they name, and connects to ZooKeeper.
func (z *ZooKeeper) Dial(ctx context.Context) (metadata.Store, error) {
	if z.url == "" {
		return nil, errors.New("--metadata is required, such as zk://127.0.0.1:2181/daybook; only `bookie standalone` does without ZooKeeper")
	}
	if z.sessionTimeout < time.Second {
		return nil, fmt.Errorf("--session-timeout is %v; give a second or more", z.sessionTimeout)
	}
	credentials, err := z.tls.Load()
	if err != nil {
		return nil, fmt.Errorf("the --metadata-tls flags: %w", err)
	}
	options := zookeeper.Options{SessionTimeout: z.sessionTimeout, TLS: credentials.TLS}
	if z.authFile != "" {
		options.Digest, err = secret.Read(z.authFile)
		if err != nil {
			return nil, fmt.Errorf("--metadata-auth-file: %w", err)
		}
	}
	return zookeeper.Dial(ctx, z.url, options)
}
