package gateway

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestBudgetRefusesOnceItsQueueIsFull(t *testing.T) {
	const waiters = queueBytes / maxWaiterBytes
	ctx, budget := harness.Context(t), NewBudget(maxWaiterBytes)
	require.NoError(t, budget.acquire(ctx, maxWaiterBytes))
	outcomes := make(chan error, waiters+1)
	for range waiters + 1 {
		go func() { outcomes <- budget.acquire(ctx, maxWaiterBytes) }()
	}
	require.ErrorIs(t, harness.Receive(t, "a refusal", outcomes), errBusy)
	for range waiters {
		budget.Release(maxWaiterBytes)
		require.NoError(t, harness.Receive(t, "a waiter", outcomes))
	}
}
