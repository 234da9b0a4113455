package lifecycle

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

func TestCloseWithoutTimeBeginsNoWork(t *testing.T) {
	c := &Chains[*recordsv1.SegmentHead]{}
	c.Lifetime, c.stop = context.WithCancel(t.Context())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	var seen error
	c.Close(ended, func() { seen = c.Lifetime.Err() })
	require.ErrorIs(t, seen, context.Canceled)
}
