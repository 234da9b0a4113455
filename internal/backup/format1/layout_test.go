package format1

import (
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// The tail starts at 100. Its last 10 bytes are on one bookie, so recovery may or may not have kept them.
func TestLastEntriesCountUnlessTheNextLedgerStartsElsewhere(t *testing.T) {
	o := &object{segment: &recordsv1.SegmentHead{Policy: &recordsv1.SegmentPolicy{Quorum: &recordsv1.Quorum{Ack: 2}}}}
	tail := placedLedger{&foundLedger{ends: []boundary{{complete: 10, copies: confirmed}, {complete: 20, copies: 2}, {complete: 30, copies: 1}}}, 100, 1}
	require.EqualValues(t, 130, o.endOf(tail, nil, nil))
	for next, want := range map[int64]int64{100: 100, 120: 120, 125: 120, 130: 130, 500: 120} {
		require.Equal(t, want, o.endOf(tail, []placedLedger{{&foundLedger{}, next, 2}}, nil), "a tail at %d", next)
	}
	for next, want := range map[int64]int64{100: 130, 120: 120, 500: 120} {
		require.Equal(t, want, o.endOf(tail, nil, []placedLedger{{&foundLedger{}, next, 0}}), "a copy at %d", next)
	}
}
