package partition

import "context"

const MarkEvery, BlockMarks, RememberedBatches, CheckpointProducers = markEvery, blockMarks, rememberedBatches, checkpointProducers

// Checkpoint stores one, due or not.
func (p *Partition) Checkpoint(ctx context.Context) error { return p.save(ctx, p.start) }

// SearchNumbers stores a mark for each number from 1 to count, and returns a search for a number's place and neighbours.
func (p *Partition) SearchNumbers(ctx context.Context, count int64) (func(int64) ([]int64, error), error) {
	for n := range count {
		p.marks = append(p.marks, mark{Offset: n + 1, Position: n + 1})
	}
	return func(n int64) ([]int64, error) {
		place, below, above, err := p.index.search(ctx, func(m mark) bool { return m.Offset <= n })
		return []int64{place, below.Offset, above.Offset}, err
	}, p.saveMarks(ctx, p.marks)
}
