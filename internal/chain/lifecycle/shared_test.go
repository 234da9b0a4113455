package lifecycle

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestASharedCallLastsAsLongAsItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared sharedCalls[string, int]
		answers, started, cancelled := make(chan int), 0, 0
		run := func(ctx context.Context) (int, error) {
			started++
			select {
			case answer := <-answers:
				return answer, nil
			case <-ctx.Done():
				cancelled++
				return 0, ctx.Err()
			}
		}
		results := make(chan []any, 1)
		call := func() (giveUp func()) {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				result, err := shared.do(ctx, "key", run)
				results <- []any{result, err}
			}()
			synctest.Wait()
			return cancel
		}

		giveUpFirst := call()
		call()
		giveUpFirst()
		require.Equal(t, []any{0, context.Canceled}, <-results)
		answers <- 7
		require.Equal(t, []any{7, nil}, <-results)
		require.Equal(t, []int{1, 0}, []int{started, cancelled})

		giveUpOnly := call()
		giveUpOnly()
		require.Equal(t, []any{0, context.Canceled}, <-results)
		require.Equal(t, []int{2, 1}, []int{started, cancelled})
		require.Empty(t, shared.calls)
	})
}
