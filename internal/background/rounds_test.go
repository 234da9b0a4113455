package background

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestCallersShareOnlyARoundThatBeginsAfterTheirCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rounds Rounds[int]
		asked, finish, answers := 0, make(chan struct{}), make(chan int, 4)
		call := func() {
			answer, _ := rounds.Do(t.Context(), func() int {
				asked++
				<-finish
				return asked
			})
			answers <- answer
		}
		for range 4 {
			go call()
			synctest.Wait()
		}
		finish <- struct{}{}
		require.Equal(t, 1, <-answers)
		finish <- struct{}{}
		require.Equal(t, []int{2, 2, 2}, []int{<-answers, <-answers, <-answers})
		synctest.Wait()
		require.Zero(t, rounds.Age())
	})
}
