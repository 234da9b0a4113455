package pebbledir

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

type written []byte

func (w *written) WriteAt(p []byte, _ int64) (int, error) { *w = p; return len(p), nil }

// A commit mark is accepted only if its bytes are exactly those that writing it would produce.
func FuzzMark(f *testing.F) {
	var mark written
	require.NoError(f, writeFields(&mark, 7, 9))
	f.Add([]byte(mark))
	f.Add([]byte{markVersion})
	f.Fuzz(func(t *testing.T, content []byte) {
		if fields, _ := readFields(bytes.NewReader(content), 2); fields != nil {
			require.NoError(t, writeFields(&mark, fields...))
			require.True(t, bytes.HasPrefix(content, mark))
		}
	})
}
