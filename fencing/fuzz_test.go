package fencing_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/fencing"
)

func FuzzParseQuorum(f *testing.F) {
	f.Add("3/ 3/2")
	f.Add("33/-1/")
	f.Fuzz(func(t *testing.T, text string) {
		quorum, err := fencing.ParseQuorum(text)
		if err != nil {
			require.ErrorIs(t, err, fencing.ErrInvalidQuorum)
			return
		}
		again, err := fencing.ParseQuorum(quorum.String())
		require.NoError(t, err)
		require.Equal(t, quorum, again)
		require.Equal(t, quorum.Write, quorum.WriteSet(math.MaxInt64).Len())
	})
}
