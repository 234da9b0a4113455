package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSize(t *testing.T) {
	for text, want := range map[string]Size{"0": 0, "9007199254740993": 1<<53 + 1, "64MiB": 64 << 20, "1 kib": 1024, "1.5GB": 1.5e9} {
		var size Size
		require.NoError(t, size.Set(text))
		require.Equal(t, want, size)
	}
	for _, text := range []string{"", "-1", "lots", "1,5GiB", "9223372036854775808", "1 parsec"} {
		require.Error(t, new(Size).Set(text), text)
	}
}

func TestPrintable(t *testing.T) {
	require.Equal(t, `naïve 名 \x1b[2J\t\n\u202e`, Printable("naïve 名 \x1b[2J\t\n\u202e"))
}
