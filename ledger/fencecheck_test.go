package ledger_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestIdleWriterLearnsWhetherItIsFenced(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	open, fenced, closed := f.create("3/3/2"), f.create("3/3/2"), f.create("3/3/2")
	f.NoError(closed.Close(f.ctx))
	f.False(closed.IsUnfenced(f.ctx))

	// One bookie misses the fence, and another then forgets it.
	f.Nodes[0].SetHook(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { return errors.New("lost") }))
	f.NoError(f.other.Fence(f.ctx, fenced.ID()))
	f.False(fenced.IsUnfenced(f.ctx))
	f.Nodes[1].Wipe()
	f.store.Down.Store(true)
	harness.Await(t, "two bookies of three show a ledger to be unfenced", func() bool { return open.IsUnfenced(f.ctx) })
	f.False(fenced.IsUnfenced(f.ctx))
}

func TestWritersThatShareACallGetTheirOwnAnswers(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	var writers []*ledger.Writer
	for n := range 20 {
		writers = append(writers, f.create("3/3/2"))
		if n%2 == 1 {
			f.NoError(f.other.Fence(f.ctx, writers[n].ID()))
		}
	}
	var checks sync.WaitGroup
	for n, writer := range writers {
		checks.Go(func() {
			shown := 0
			for range 30 {
				if writer.IsUnfenced(f.ctx) {
					shown++
				}
			}
			assert.Equal(t, n%2 == 0, shown > 0, "writer %d", n)
		})
	}
	checks.Wait()
}
