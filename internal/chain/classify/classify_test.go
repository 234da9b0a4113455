package classify_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// While lost metadata is not yet restored, the list of bookies is missing too.
func TestMissingNodeThatNoHeadNamesIsAnOutage(t *testing.T) {
	err := classify.Error(failure.Segment("s"), fmt.Errorf("/bookies: %w", metadata.ErrNotFound))
	require.Equal(t, failure.ErrUnavailable, err.Kind)
	require.ErrorContains(t, err, "/bookies")
}
