package buffers

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachTierHasOneSizeThatWastesLittle(t *testing.T) {
	sizes := map[int]int{}
	for length := 256; length <= maxPooledBytes; length++ {
		tier, size := tierOf(length)
		if sizes[tier] = cmp.Or(sizes[tier], size); sizes[tier] != size || size < length || size > length*5/4 {
			require.Failf(t, "wrong tier", "%d bytes get %d in tier %d, of %d", length, size, tier, sizes[tier])
		}
	}
}
