package embedded

import (
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
)

// value is a fake store that returns these bytes for every key.
type value struct {
	pebble.Reader
	content []byte
}

func (v value) Get([]byte) ([]byte, io.Closer, error) { return v.content, io.NopCloser(nil), nil }

func FuzzStoredValues(f *testing.F) {
	f.Add(encodeCommit(7))
	f.Add(node{Node: metadata.Node{Version: 2, Data: []byte("x")}, nextSequence: 3}.encode())
	f.Fuzz(func(t *testing.T, content []byte) {
		if commit, err := readCommit(value{content: content}); err == nil {
			require.Equal(t, content, encodeCommit(commit))
		}
		if n, err := (tree{disk: value{content: content}}).get("/a"); err == nil {
			require.Equal(t, content, n.encode())
		}
	})
}
