package tier2_test

import (
	"strings"
	"testing"

	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

func TestPaceIsAskedBeforeEachPartOfAWrite(t *testing.T) {
	const part = 128 << 10
	f := start(t)
	g, handle := f.newGateway(), f.create("s", tier2.CreateOptions{})
	defer g.crash()
	data := strings.Repeat("x", 2*part+5)

	var asked []int64
	write := storageledger.Write{Data: [][]byte{[]byte(data)}, Pace: func(remaining int64) int64 {
		asked = append(asked, remaining)
		return min(remaining, part)
	}}
	outcome := make(chan error, 1)
	f.NoError(g.NewAppender(f.ctx, handle).Submit(write, func(_ int64, err error) { outcome <- err }))
	f.NoError(<-outcome)
	f.Equal([]int64{2*part + 5, part + 5, 5}, asked)
	f.True(f.contents() == "s@0:"+data)
}
