package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// combining is a combiner on a real store, whose first commit waits so that the following ones queue up.
type combining struct {
	*combiner
	store   metadata.Store
	open    chan struct{}
	commits atomic.Int64
	// outcomes has the error of each queued transaction, once callers is done.
	outcomes []error
	callers  sync.WaitGroup
}

func newCombining(t *testing.T) *combining {
	store, err := embedded.Open(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	c := &combining{store: store, open: make(chan struct{}), outcomes: make([]error, 0, 100)}
	c.combiner = &combiner{life: t.Context(), free: 1, commit: func(ctx context.Context, ops []metadata.Op) ([]metadata.Result, error) {
		c.commits.Add(1)
		<-c.open
		changed := map[string]bool{}
		for _, op := range ops {
			assert.False(t, changed[op.Path], "%s is changed twice in one transaction", op.Path)
			changed[op.Path] = op.Kind != metadata.OpCheck
		}
		return store.Commit(ctx, ops...)
	}}
	c.callers.Go(func() { _, _ = c.do(t.Context(), []metadata.Op{metadata.Create("/first", nil)}) })
	require.Eventually(t, func() bool { return c.commits.Load() == 1 }, time.Minute, time.Millisecond)
	return c
}

func (c *combining) queue(ctx context.Context, t *testing.T, ops ...metadata.Op) {
	n := len(c.outcomes)
	c.outcomes = append(c.outcomes, nil)
	outcome := &c.outcomes[n]
	c.callers.Go(func() {
		var results []metadata.Result
		results, *outcome = c.do(ctx, ops)
		if *outcome == nil && assert.Len(t, results, len(ops)) {
			assert.Equal(t, ops[0].Path, results[0].Path)
		}
	})
	c.awaitWaiting(t, n+1)
}

func (c *combining) awaitWaiting(t *testing.T, n int) {
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.waiting) == n
	}, time.Minute, time.Millisecond)
}

func (c *combining) finish(t *testing.T) (created []string) {
	close(c.open)
	c.callers.Wait()
	created, err := c.store.Children(t.Context(), "/")
	require.NoError(t, err)
	return created
}

func TestWaitingTransactionsAreCommittedAsOne(t *testing.T) {
	c := newCombining(t)
	for n := range 20 {
		c.queue(t.Context(), t, metadata.Create(fmt.Sprint("/n", n), nil), metadata.Check("/first", 0))
	}
	require.Len(t, c.finish(t), 21)
	require.NoError(t, errors.Join(c.outcomes...))
	require.EqualValues(t, 2, c.commits.Load())
}

func TestCombinedTransactionsEachGetTheirOwnOutcome(t *testing.T) {
	c := newCombining(t)
	c.queue(t.Context(), t, metadata.Create("/a", nil))
	c.queue(t.Context(), t, metadata.Create("/refused", nil), metadata.Check("/first", 7))
	c.queue(t.Context(), t, metadata.Create("/b", nil), metadata.Set("/first", nil, 0))
	c.queue(t.Context(), t, metadata.Create("/late", nil), metadata.Set("/first", nil, 0))
	require.Equal(t, []string{"a", "b", "first"}, c.finish(t))
	for i, refused := range []bool{false, true, false, true} {
		if refused {
			require.Equal(t, &metadata.OpError{Index: 1, Path: "/first", Err: metadata.ErrConflict}, c.outcomes[i])
		} else {
			require.NoError(t, c.outcomes[i])
		}
	}
}

func TestTransactionThatIsGivenUpWhileItWaitsIsNeverCommitted(t *testing.T) {
	c := newCombining(t)
	ctx, cancel := context.WithCancel(t.Context())
	c.queue(ctx, t, metadata.Create("/a", nil))
	cancel()
	c.awaitWaiting(t, 0)
	require.Equal(t, []string{"first"}, c.finish(t))
	require.ErrorIs(t, c.outcomes[0], metadata.ErrUnavailable)
}
