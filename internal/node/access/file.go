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
	// minTokenBytes keeps a token from being guessed, since guesses are not limited.
	minTokenBytes = 20
	maxFileBytes  = 1 << 20
)

// list may be written as its only item.
type list []string

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*l = list{node.Value}
		return nil
	}
	return node.Decode((*[]string)(l))
}

// identitiesFile is the file's content.
type identitiesFile struct {
	Identities []*Identity `yaml:"identities"`
	// Looking up a hash takes a time that tells nothing of the token.
	tokens map[[sha256.Size]byte]*Identity
}

// identitiesReader reads one file again and again.
type identitiesReader struct {
	name     string
	lastGood []*Identity
}

// read always reads the tokens, so that removing a token's file revokes it even while the rest is broken.
func (r *identitiesReader) read() (*identitiesFile, error) {
	parsed, err := parseIdentities(r.name)
	if err == nil {
		r.lastGood = parsed.Identities
	}
	f := &identitiesFile{Identities: r.lastGood}
	if err = errors.Join(err, f.readTokens(filepath.Dir(r.name))); err != nil {
		err = fmt.Errorf("identities file %s: %w", r.name, err)
	}
	return f, err
}

func parseIdentities(name string) (*identitiesFile, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	f, limited := &identitiesFile{}, &io.LimitedReader{R: file, N: maxFileBytes + 1}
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

func (i *Identity) normalise() error {
	for _, pattern := range i.Certificates {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("certificate name %q: %w", pattern, err)
		}
	}
	for _, prefixes := range []list{i.Read, i.Write, i.Admin} {
		for n, prefix := range prefixes {
			// It is what a template leaves of a variable that was not set.
			if prefix == "" {
				return errors.New(`a prefix is empty; write "*" for every name`)
			}
			prefixes[n] = strings.TrimSuffix(prefix, "*")
		}
	}
	return nil
}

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
