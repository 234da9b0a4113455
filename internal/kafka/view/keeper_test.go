package view

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestRaisingEpochsToTheBoundLeavesRoomForTheNextRaise(t *testing.T) {
	store, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	defer func() { require.NoError(t, store.Close()) }()
	_, err = store.Commit(t.Context(), metadata.Create("/kafka", nil))
	require.NoError(t, err)
	k, highest := &Keeper{Store: store}, time.Now().Add(maxEpochLead).UnixMicro()
	require.ErrorContains(t, k.RaiseEpochs(t.Context(), "t", 0, 0, 1<<60), "too high")
	require.NoError(t, k.RaiseEpochs(t.Context(), "t", 0, 0, highest))
	harness.Await(t, "the epochs can be raised again", func() bool { return k.RaiseEpochs(t.Context(), "t", 0, 0, highest+1) == nil })
	v, err := Read(t.Context(), store)
	require.NoError(t, err)
	require.Equal(t, highest+2, v.LeastEpoch)
}
