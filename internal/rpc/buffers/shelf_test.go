package buffers

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestLargeBuffersOutlastCollectionsAndTheLatestIsTakenFirst(t *testing.T) {
	pool := &Pool{}
	older, newer := pool.Get(minShelvedBytes), pool.Get(minShelvedBytes)
	pool.Put(older)
	pool.Put(newer)
	runtime.GC()
	runtime.GC()
	require.Same(t, newer, pool.Get(minShelvedBytes-1))
	require.Same(t, older, pool.Get(minShelvedBytes))
	require.NotSame(t, older, pool.Get(minShelvedBytes))
	require.Zero(t, pool.large.bytes)
}

func TestShelfIsBounded(t *testing.T) {
	pool := &Pool{}
	for range shelfCapacity/maxPooledBytes + 1 {
		pool.Put(new(make([]byte, maxPooledBytes)))
	}
	require.Equal(t, shelfCapacity, pool.large.bytes)
}

func TestTrimDropsOnlyWhatWasNotUsedSinceTheLast(t *testing.T) {
	pool := &Pool{}
	unused, used := pool.Get(minShelvedBytes), pool.Get(minShelvedBytes)
	pool.Put(unused)
	pool.Put(used)
	pool.large.trim()
	pool.Put(pool.Get(minShelvedBytes))
	pool.large.trim()
	require.Equal(t, minShelvedBytes, pool.large.bytes)
	require.Same(t, used, pool.Get(minShelvedBytes))

	pool.Put(used)
	pool.large.trim()
	pool.large.keepTrimmed(time.Now())
	require.Equal(t, minShelvedBytes, pool.large.bytes, "the last trim was just now")
	pool.large.keepTrimmed(time.Now().Add(-shelfTime))
	require.Zero(t, pool.large.bytes)
}
