package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

// The layout of a footer in the format Pebblev3.
const (
	footerBytes     = 53
	footerHandlesAt = 1
	footerNumbers   = 4
	footerVersionAt = 41
)

func TestDamagedFilesWithAnIngestedFooter(t *testing.T) {
	t.Parallel()
	s, scratch := newScript(t, 0, vfs.Default, t.TempDir()), filepath.Join(t.TempDir(), "copy")
	require.NoError(t, errors.Join(s.run("L1", func() {}), s.engine.Close()))
	tables, err := filepath.Glob(filepath.Join(s.dir, pebbledir.StoreName, "*.sst"))
	require.NoError(t, err)
	require.Len(t, tables, 1)
	content, err := os.ReadFile(tables[0])
	require.NoError(t, err)
	footer := content[len(content)-footerBytes:]
	overwrite := func(at int, with ...byte) error {
		damaged := slices.Clone(content)
		copy(damaged[len(damaged)-footerBytes+at:], with)
		require.NoError(t, errors.Join(os.RemoveAll(scratch), os.CopyFS(scratch, os.DirFS(s.dir))))
		require.NoError(t, os.WriteFile(scratch+strings.TrimPrefix(tables[0], s.dir), damaged, 0o600))
		return s.check(vfs.Default, scratch, fmt.Sprintf("%x at %d of a footer", with, at))
	}
	require.NoError(t, overwrite(0))

	// A flip in the padding is harmless, and the check fails the test on a wrong answer.
	for bit := 0; bit < 8*footerBytes; bit += 9 {
		_ = overwrite(bit/8, footer[bit/8]^1<<(bit%8))
	}
	for version := range byte(9) {
		if version != footer[footerVersionAt] {
			require.Error(t, overwrite(footerVersionAt, version), "version %d", version)
		}
	}
	at := footerHandlesAt
	for number := range footerNumbers {
		require.Error(t, overwrite(at, bytes.Repeat([]byte{0xff}, binary.MaxVarintLen64+1)...), "number %d has no end", number)
		require.Error(t, overwrite(at, binary.AppendUvarint(nil, math.MaxUint64-100)...), "number %d wraps a sum", number)
		_, width := binary.Uvarint(footer[at:])
		at += width
	}
}
