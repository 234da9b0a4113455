package partition

import "context"

const (
	IndexInterval       = indexInterval
	SearchBlockEntries  = searchBlockEntries
	RememberedBatches   = rememberedBatches
	CheckpointProducers = checkpointProducers
)

// Checkpoint stores a checkpoint, whether or not one is due.
func (p *Partition) Checkpoint(ctx context.Context) error { return p.save(ctx, p.logStart) }

// SearchNumbers stores an index entry for each offset from 1 to count. The function that it returns searches
// for an offset, and gives the number of the first entry above it and the offsets of the entries on both
// sides.
func (p *Partition) SearchNumbers(ctx context.Context, count int64) (func(int64) ([]int64, error), error) {
	for n := range count {
		p.pendingEntries = append(p.pendingEntries, boundary{Offset: n + 1, Position: n + 1})
	}
	return func(n int64) ([]int64, error) {
		number, below, above, err := p.index.search(ctx, func(entry boundary) bool { return entry.Offset <= n })
		return []int64{number, below.Offset, above.Offset}, err
	}, p.saveIndexEntries(ctx, p.pendingEntries)
}

// TakesReadAhead reports whether a read at position would be served by a read ahead.
func (p *Partition) TakesReadAhead(ctx context.Context, position int64, limit int) bool {
	records, found := p.takeReadAhead(ctx, position, limit)
	return found && len(records.Bytes) > 0
}
