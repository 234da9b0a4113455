package access

import (
	"crypto/sha256"
	"crypto/x509"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/daybook-storage/daybook/test/harness"
)

const token = "0123456789abcdefghij"

func read(t *testing.T, text, tokenText string) (*identitiesFile, error) {
	dir := t.TempDir()
	harness.WriteFile(t, filepath.Join(dir, "token"), tokenText)
	return (&identitiesReader{name: harness.WriteFile(t, filepath.Join(dir, "identities.yaml"), text)}).read()
}

func TestFilesWorkAsEditorsSaveThem(t *testing.T) {
	utf16 := func(text string) string {
		encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n") }
	for _, save := range []func(string) string{strings.TrimSpace, windows, utf16} {
		file, err := read(t, save("identities:\n- name: app\n  token-files: token\n  read: [a/*, 2024]\n  write:\n  - b\n  -\n  admin:\n"), save(token+"\n"))
		require.NoError(t, err)
		app := file.tokens[sha256.Sum256([]byte(token))]
		require.Equal(t, []string{"a/", "2024", "b"}, app.Prefixes(Read))
		require.Empty(t, app.Prefixes(Admin))
	}
}

func TestBadFilesAreRefusedWithoutShowingTokens(t *testing.T) {
	for text, want := range map[string]string{
		"":                                              "no identities",
		"identities: [{name: a, wirte: x}]":             "field wirte not found",
		"identities: [{read: x}]":                       "number 1 has no name",
		"identities: [{name: a}, {name: a}]":            "listed twice",
		`identities: [{name: a, admin: ""}]`:            "a prefix is empty",
		`identities: [{name: a, certificates: "["}]`:    "syntax error in pattern",
		"identities: [{name: a, token: " + token + "}]": "field token not found",
		"identities: [{name: a, token-files: other}]":   "no such file",
		"identities: [{name: a, token-files: token}, {name: b, token-files: token}]": `also that of "a"`,
		"identities: [{name: a}]\n" + strings.Repeat("#\n", maxFileBytes):            "larger than",
	} {
		_, err := read(t, text, token)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), token)
	}
	for text, want := range map[string]string{"hunter2": "shorter than 20", "": "one line", token + "\n" + token: "one line", strings.Repeat(token, 300): "one line"} {
		_, err := read(t, "identities: [{name: a, token-files: token}]", text)
		require.ErrorContains(t, err, want)
		require.NotRegexp(t, "hunter2|"+token, err.Error())
	}
}

func TestTokenIsRevokedEvenWhileTheFileIsBroken(t *testing.T) {
	dir := t.TempDir()
	reader := &identitiesReader{name: harness.WriteFile(t, filepath.Join(dir, "identities.yaml"), "identities: [{name: a, token-files: token}]")}
	harness.WriteFile(t, filepath.Join(dir, "token"), token)
	_, err := reader.read()
	require.NoError(t, err)
	harness.WriteFile(t, reader.name, "identities: [{")
	file, err := reader.read()
	require.Error(t, err)
	require.Len(t, file.tokens, 1)
	harness.WriteFile(t, filepath.Join(dir, "token"), "")
	file, _ = reader.read()
	require.Empty(t, file.tokens)
}

func TestCertificatesMatchByAnyOfTheirNames(t *testing.T) {
	identity := &Identity{Certificates: list{"*.bookies.example", "spiffe://example/app"}}
	require.True(t, identity.matches(&x509.Certificate{DNSNames: []string{"other", "a.bookies.example"}}))
	require.True(t, identity.matches(&x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "example", Path: "/app"}}}))
	require.False(t, identity.matches(&x509.Certificate{DNSNames: []string{"a.bookies.example.org"}}))
	require.False(t, (&Identity{Certificates: list{"*", ""}}).matches(&x509.Certificate{}))
}
