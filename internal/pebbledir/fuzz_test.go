package pebbledir

import (
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

// A mark is found only as Set would have written it.
func FuzzMark(f *testing.F) {
	written := func(p Position) []byte {
		var content []byte
		memory := vfs.NewMem()
		mark, err := openMark(memory, "")
		if err == nil && mark.Set(p) == nil {
			file, _ := memory.Open(MarkName)
			content, _ = io.ReadAll(file)
		}
		return content
	}
	f.Add(written(Position{Incarnation: 7, Commit: 9}))
	f.Add([]byte{markVersion})
	f.Fuzz(func(t *testing.T, content []byte) {
		if found, _ := readMark(vfs.NewMemFile(content)); found != nil {
			require.Equal(t, content[:markSize], written(*found))
		}
	})
}
