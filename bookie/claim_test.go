package bookie_test

import (
	"math"
	"testing"

	"google.golang.org/protobuf/proto"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestADiskThatReturnsAnswersForWhatItHoldsAndTakesNoMore(t *testing.T) {
	f := start(t)
	f.Equal(stored, f.add(0))
	own := f.Config.Dir
	for _, dir := range []string{t.TempDir(), own, own} {
		f.Stop()
		f.Config.Dir = dir
		f.Start()
	}
	f.NotEqual(f.incarnation, f.Probe().Incarnation)
	f.Equal(wrongIncarnation, f.add(1))
	fence, err := f.service().Fence(f.ctx, &bookiev1.FenceRequest{LedgerId: 1, Incarnation: f.incarnation})
	f.NoError(err)
	f.Zero(fence.LastEntry)
	response, err := f.read(true)
	f.NoError(err)
	f.Equal(encoded(0), response.Entries)
	f.EqualValues(math.MaxInt64, response.AbsentBefore)
}

func TestANewcomerAtTheOldAddressOfABookieThatHasMovedGetsAnIDOfItsOwn(t *testing.T) {
	f := start(t)
	first := f.Config.Address
	f.Stop()
	f.Config.Address = harness.Address(t)
	f.Start()
	f.Stop()
	newcomer := f.cluster.Add()
	newcomer.Config.Address = first
	newcomer.Start()
	f.Start()
	f.Equal([]any{first, f.incarnation}, []any{f.Probe().BookieId, f.Probe().Incarnation})
	f.NotEqual(first, newcomer.Probe().BookieId)
}

func TestABookieWhoseRecordWasRewrittenCorrectsIt(t *testing.T) {
	for name, c := range map[string]struct {
		rewrite func(*recordsv1.Bookie)
	}{
		"by a newcomer":              {func(record *recordsv1.Bookie) { record.Incarnation, record.Address = 7, "elsewhere:1" }},
		"by a copy of its directory": {func(record *recordsv1.Bookie) { record.Address = "elsewhere:1" }},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.Stop()
			running, err := bookie.Open(f.ctx, f.Config)
			f.NoError(err)
			f.NoError(roster.Update(f.ctx, f.cluster.Metadata, running.ID(), func(record *recordsv1.Bookie) bool {
				c.rewrite(record)
				return true
			}))
			f.NoError(roster.Live(f.cluster.Metadata).Evict(f.ctx, running.ID()))
			harness.Receive(t, "the bookie to notice", running.Replaced())
			f.NoError(running.Close())

			f.Start()
			bookies, err := roster.List(f.ctx, f.cluster.Metadata)
			f.NoError(err)
			f.Equal([]any{f.Config.Address, f.Probe().Incarnation}, []any{bookies[0].Address, bookies[0].Incarnation})
			f.NotEqual(f.incarnation, bookies[0].Incarnation)
			response, err := f.read(true)
			f.NoError(err)
			f.True(proto.Equal(&bookiev1.ReadResponse{}, response), "it denies nothing that the other may have taken")
		})
	}
}
