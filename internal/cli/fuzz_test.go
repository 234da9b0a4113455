package cli

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
)

func FuzzTypedValues(f *testing.F) {
	for _, text := range []string{"1.5GB", "8 EiB", "7d", "-1s", "a\x1b[2J\xff"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size Size
		var duration Duration
		require.True(t, size.Set(text) != nil || size >= 0)
		require.True(t, duration.Set(text) != nil || duration >= 0)
		require.False(t, strings.ContainsFunc(Printable(text), unicode.IsControl))
	})
}
