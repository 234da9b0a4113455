package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDiskIsJudgedByItsLatestWholeSample(t *testing.T) {
	const limit = sampleBytes * time.Second / slowDiskRate
	var disk diskRate
	disk.add(sampleBytes-1, limit)
	require.False(t, disk.isSlow, "the sample is not whole")
	disk.add(1, time.Millisecond)
	require.True(t, disk.isSlow)

	disk.add(sampleBytes/2, time.Millisecond)
	require.True(t, disk.isSlow, "the verdict stands until the next")
	disk.add(sampleBytes/2, limit-2*time.Millisecond)
	require.False(t, disk.isSlow, "the slow sample no longer counts")
}
