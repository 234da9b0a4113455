package protocol

const (
	// openBatches is how many batches a writer sends ahead of their confirmation, unless they are full.
	openBatches = 2
	batchBytes  = 256 << 10
)

// batcher lets entries gather while earlier ones are on their way, since a message costs
// far more than its bytes. It never holds up a lone entry.
type batcher struct {
	// ends has the entry after each of the latest batches, oldest first.
	ends [openBatches]int64
	// gathered is the cost of the entries after those.
	gathered int64
}

func (b *batcher) isDue(confirmed int64) bool {
	return b.gathered >= batchBytes || confirmed+1 >= b.ends[0]
}

// cut makes a batch of the entries before next, if there are any.
func (b *batcher) cut(next int64) {
	if b.gathered > 0 {
		copy(b.ends[:], b.ends[1:])
		b.ends[openBatches-1], b.gathered = next, 0
	}
}

// end is the first entry that is in no batch.
func (b *batcher) end() int64 { return b.ends[openBatches-1] }
