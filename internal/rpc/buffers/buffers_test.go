package buffers

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachClassHasOneSizeThatWastesLittle(t *testing.T) {
	sizes := map[int]int{}
	for length := 256; length <= maxPooledBytes; length += max(1, length>>16) {
		class, size := classOf(length)
		if sizes[class] = cmp.Or(sizes[class], size); sizes[class] != size || size < length || size > length*5/4 {
			require.Failf(t, "wrong class", "%d bytes get %d in class %d, of %d", length, size, class, sizes[class])
		}
	}
}
