package node_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// rights maps each test identity to its rights, as YAML. Each identity has a token, and also matches a
// certificate with the identity's name.
var rights = map[string]string{
	"idle":      "",
	"reader":    "read: mine/",
	"writer":    "write: [mine/*]",
	"keeper":    "admin: [mine/]",
	"neighbour": "admin: [theirs/, mine/deeper/]",
	"monitor":   "monitor: true",
	"viewer":    "monitor: true\n    read: [mine/, mine/x]",
	"raw":       "bookie: true",
	"operator":  `admin: "*"`,
	"member":    "member: true",
}

// secured is a standalone process of three bookies with TLS and identities.
type secured struct {
	*require.Assertions
	*node.Process
	t      *testing.T
	ctx    context.Context
	ca     *harness.CA
	dir    string
	access access.Config
}

func prepare(t *testing.T) *secured {
	t.Parallel()
	s := &secured{Assertions: require.New(t), t: t, ctx: harness.Context(t), ca: harness.NewCA(t), dir: t.TempDir()}
	text := "identities:\n"
	for name, granted := range rights {
		harness.WriteFile(t, filepath.Join(s.dir, name), rand.Text()+"\n")
		text += "  - name: " + name + "\n    certificates: " + name + "\n    token-files: " + name + "\n    " + granted + "\n"
	}
	s.access = access.Config{TLS: s.ca.Issue("member"), Identities: harness.WriteFile(t, filepath.Join(s.dir, "identities.yaml"), text)}
	return s
}

func (s *secured) settings() node.Settings {
	return node.Settings{Dir: s.t.TempDir(), Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Bookies: 3, Pprof: true, DiskReserve: 1 << 20, Access: s.access}
}

func (s *secured) start(changes ...func(*node.Settings)) *secured {
	settings := s.settings()
	for _, change := range changes {
		change(&settings)
	}
	var err error
	s.Process, err = node.Standalone(s.ctx, settings)
	s.NoError(err)
	stopped := make(chan error, 1)
	go func() { stopped <- s.Run(s.t.Context()) }()
	s.t.Cleanup(func() { s.NoError(<-stopped) })
	return s
}

func (s *secured) token(name string) auth.Files {
	return auth.Files{CA: s.ca.File, Token: filepath.Join(s.dir, name)}
}

func (s *secured) load(files auth.Files) auth.Credentials {
	credentials, err := files.Load()
	s.NoError(err)
	if files.Cert != "" {
		// Always send the certificate: by default, Go withholds one whose CA the server has not asked for.
		config := credentials.TLS().Clone()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &config.Certificates[0], nil }
		credentials.TLS = func() *tls.Config { return config }
	}
	return credentials
}

func (s *secured) conn(files auth.Files) *grpc.ClientConn {
	pool := rpc.NewPool("", s.load(files))
	s.t.Cleanup(pool.Close)
	conn, err := pool.Get(s.Address)
	s.NoError(err)
	return conn
}

func (s *secured) tryDial(files auth.Files) (*tier2.Client, error) {
	client, err := tier2.Dial(s.ctx, []string{s.Address}, tier2.Options{Credentials: s.load(files)})
	if err == nil {
		s.t.Cleanup(client.Close)
	}
	return client, err
}

func (s *secured) dial(name string) *tier2.Client {
	client, err := s.tryDial(s.token(name))
	s.NoError(err)
	return client
}

// get requests path from the HTTP listener. If there is no answer, it returns the status 0 and the error's
// text.
func (s *secured) get(files auth.Files, path string) (status int, body string) {
	credentials := s.load(files)
	request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, s.HTTP+path, nil)
	s.NoError(err)
	if credentials.Token != nil {
		request.SetBasicAuth("anyone", credentials.Token())
	}
	response, err := (&http.Transport{TLSClientConfig: credentials.TLS(), DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	s.NoError(err)
	return response.StatusCode, string(content)
}
