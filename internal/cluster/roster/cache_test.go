package roster

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

func TestLostListOfBookiesIsAnOutageAndNoDamage(t *testing.T) {
	empty, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	_, err = NewCache(empty).List(t.Context())
	require.ErrorIs(t, err, metadata.ErrUnavailable)
	require.NotErrorIs(t, err, metadata.ErrNotFound)
	require.NoError(t, empty.Close())
}
