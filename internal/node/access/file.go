package access

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/daybook-storage/daybook/internal/secret"
)

const (
	// minTokenBytes makes a token too long to guess, since the server does not limit the rate of attempts.
	minTokenBytes = 20
	maxFileBytes  = 1 << 20
)

// list is a YAML list of strings that may also be written as a single string.
type list []string

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = list{node.Value}
		return nil
	}
	return node.Decode((*[]string)(l))
}

// identitiesFile is the content of the --identities file, with the tokens that it refers to.
type identitiesFile struct {
	Identities []*Identity `yaml:"identities"`
	// tokens maps the SHA-256 hash of each token to its identity. With hashes as keys, the time that a lookup
	// takes reveals nothing about a valid token.
	tokens map[[sha256.Size]byte]*Identity
}

// identitiesReader loads the identities file, at the start and at each reload.
type identitiesReader struct {
	name string
	// lastGood holds the identities from the last time that the file was valid.
	lastGood []*Identity
}

// read loads the identities file and the token files. It returns a usable result even with an error: if the
// identities file is invalid, it keeps the last good identities. It reads their token files again in any case,
// so that deleting a token's file revokes the token even while the identities file is broken.
func (r *identitiesReader) read() (*identitiesFile, error) {
	parsed, err := parseIdentities(r.name)
	if err == nil {
		r.lastGood = parsed.Identities
	}
	f := &identitiesFile{Identities: r.lastGood}
	tokensErr := f.readTokens(filepath.Dir(r.name))
	if err := errors.Join(err, tokensErr); err != nil {
		return f, fmt.Errorf("identities file %s: %w", r.name, err)
	}
	return f, nil
}

// parseIdentities reads and validates the identities file. It does not read the token files.
func parseIdentities(name string) (*identitiesFile, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()

	f := &identitiesFile{}
	limited := &io.LimitedReader{R: file, N: maxFileBytes + 1}
	decoder := yaml.NewDecoder(limited)
	decoder.KnownFields(true)
	err = decoder.Decode(f)
	switch {
	case limited.N == 0:
		return nil, fmt.Errorf("it is larger than %d bytes", maxFileBytes)
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(f.Identities) == 0:
		return nil, errors.New("it lists no identities")
	}

	for n, identity := range f.Identities {
		if identity == nil || identity.Name == "" {
			return nil, fmt.Errorf("identity number %d has no name", n+1)
		}
		if slices.ContainsFunc(f.Identities[:n], func(other *Identity) bool { return other.Name == identity.Name }) {
			return nil, fmt.Errorf("identity %q is listed twice", identity.Name)
		}
		if err := identity.normalise(); err != nil {
			return nil, fmt.Errorf("identity %q: %w", identity.Name, err)
		}
	}
	return f, nil
}

// normalise validates the identity's patterns and prefixes, and removes the optional "*" from the end of each
// prefix.
func (i *Identity) normalise() error {
	for _, pattern := range i.Certificates {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("certificate name %q: %w", pattern, err)
		}
	}
	for _, prefixes := range []list{i.Read, i.Write, i.Admin} {
		for n, prefix := range prefixes {
			// An empty prefix would grant every name, and is more likely an unset variable in a template.
			if prefix == "" {
				return errors.New(`a prefix is empty; write "*" for every name`)
			}
			prefixes[n] = strings.TrimSuffix(prefix, "*")
		}
	}
	return nil
}

// readTokens fills f.tokens from the identities' token files, with relative paths starting at dir. It leaves
// out each token that is unreadable, too short or taken by an earlier identity, and returns all those errors.
func (f *identitiesFile) readTokens(dir string) (failures error) {
	f.tokens = map[[sha256.Size]byte]*Identity{}
	for _, identity := range f.Identities {
		for _, name := range identity.TokenFiles {
			if !filepath.IsAbs(name) {
				name = filepath.Join(dir, name)
			}
			token, err := secret.Read(name)
			hash := sha256.Sum256([]byte(token))
			switch other := f.tokens[hash]; {
			case err != nil:
			case len(token) < minTokenBytes:
				err = fmt.Errorf("the token in %s is shorter than %d characters; make one with `openssl rand -hex 32`", name, minTokenBytes)
			case other != nil && other != identity:
				err = fmt.Errorf("the token in %s is also that of %q", name, other.Name)
			default:
				f.tokens[hash] = identity
				continue
			}
			failures = errors.Join(failures, fmt.Errorf("identity %q: %w", identity.Name, err))
		}
	}
	return failures
}
