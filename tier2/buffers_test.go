package tier2_test

import (
	"bytes"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier2"
)

// Gateways and clients reuse the memory of large frames. Half of these writes are forwarded.
func TestReusedBuffersChangeNoWriteAndNoPieceThatAFollowerKeeps(t *testing.T) {
	f := start(t)
	const writers, each, size = 4, 6, 300 << 10
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 5 * size})
	want := make([]byte, writers*each*size)
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() error {
			for n := range each {
				data := harness.RandomBytes(byte(writer*each+n), size)
				offset, err := f.clients[writer%2].Append(f.ctx, handle, data)
				if err != nil {
					return err
				}
				copy(want[offset:], data)
			}
			return nil
		})
	}
	f.NoError(group.Wait())
	f.NoError(f.clients[0].Seal(f.ctx, handle))
	var kept [][]byte
	for piece, err := range f.clients[2].Follow(f.ctx, handle, 0) {
		f.NoError(err)
		kept = append(kept, piece)
	}
	f.holds(2, handle, string(want))
	f.True(bytes.Equal(want, bytes.Join(kept, nil)))
}
