package bookie

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWrittenLedgersAreBoundedAndSparedByOneSweepOnly(t *testing.T) {
	var written writtenLedgers
	for id := range uint64(maxWritten + 10) {
		written.add(id)
	}
	require.Len(t, written.take(), maxWritten)
	written.add(7)
	require.Equal(t, map[uint64]bool{7: true}, written.take())
	require.Empty(t, written.take())
}
