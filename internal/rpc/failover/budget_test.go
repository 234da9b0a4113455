package failover

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestBudgetRefusesOnceItsQueueIsFull(t *testing.T) {
	const waiters = queueBytes / maxWaiterBytes
	ctx, budget := harness.Context(t), NewBudget(maxWaiterBytes)
	require.NoError(t, budget.Acquire(ctx, maxWaiterBytes))
	outcomes := make(chan error, waiters+1)
	for range waiters + 1 {
		go func() { outcomes <- budget.Acquire(ctx, maxWaiterBytes) }()
	}
	require.ErrorIs(t, harness.Receive(t, "a refusal", outcomes), ErrBusy)
	for range waiters {
		budget.Release(maxWaiterBytes)
		require.NoError(t, harness.Receive(t, "a waiter", outcomes))
	}
}
