package auth_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestFilesWithAByteOrderMarkLoad(t *testing.T) {
	for _, saved := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		files := harness.NewCA(t).Issue("client")
		want, err := files.Load()
		require.NoError(t, err)
		for _, path := range []string{files.CA, files.Cert, files.Key} {
			marked, err := saved.NewEncoder().String(harness.ReadFile(t, path))
			require.NoError(t, err)
			harness.WriteFile(t, path, marked)
		}
		got, err := files.Load()
		require.NoError(t, err)
		require.True(t, want.TLS().RootCAs.Equal(got.TLS().RootCAs))
		require.Equal(t, want.TLS().Certificates[0].Certificate, got.TLS().Certificates[0].Certificate)
	}
}
