package rpc

import (
	"runtime"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
)

// The race detector has a pool drop buffers at random, hence the tries.
func TestEntriesOfAReadComeBackOnceSent(t *testing.T) {
	reused := false
	for try := 0; try < 100 && !reused; try++ {
		entries := append(EntryBuffer(FrameBytes+1), make([]byte, bulkBytes)...)
		encoded, err := codec{}.Marshal(&bookiev1.ReadResponse{Entries: entries})
		require.NoError(t, err)
		require.NotSame(t, &entries[0], &EntryBuffer(FrameBytes + 1)[:1][0])
		encoded.Free()
		reused = &entries[0] == &EntryBuffer(FrameBytes + 1)[:1][0]
	}
	require.True(t, reused)
}

func TestAQueuedMessageDoesNotKeepTheBatchThatItCameFrom(t *testing.T) {
	batch, sent := new([1 << 20]byte), make(chan struct{})
	kept := weak.Make(batch)
	queued, err := codec{}.Marshal(Tracked{Message: &logv1.ReadResponse{Records: [][]byte{batch[:100<<10]}}, Sent: sent})
	require.NoError(t, err)
	runtime.GC()
	require.Nil(t, kept.Value())

	queued.Free()
	<-sent
}
