package protocol

const (
	// openBatches is how many unconfirmed batches a writer may have before new entries must gather.
	openBatches = 2
	// BatchBytes is the cost at which a batch is full. A full batch is sent however many are unconfirmed.
	// It is just under a frame's size, so that a batch with its last entry usually fits one.
	BatchBytes = 960 << 10
)

// batcher decides when a writer sends its entries. It lets new entries gather while earlier batches are in
// flight, because each message has a high fixed cost. It uses no timer: an idle writer sends at once.
type batcher struct {
	// ends has, for each of the latest batches, the id of the entry after its last. The oldest batch is first.
	ends [openBatches]int64
	// gathered is the cost of the entries that are in no batch yet.
	gathered int64
	// held is set while only a full batch may be sent. See Writer.Hold.
	held bool
}

// isDue reports whether to send the gathered entries: they fill a batch, or the oldest batch in ends is
// confirmed.
func (b *batcher) isDue(confirmed int64) bool {
	return b.gathered >= BatchBytes || !b.held && confirmed+1 >= b.ends[0]
}

// endBatch makes a batch of the gathered entries, if there are any. next is the id of the entry after them.
func (b *batcher) endBatch(next int64) {
	if b.gathered > 0 {
		copy(b.ends[:], b.ends[1:])
		b.ends[openBatches-1] = next
		b.gathered = 0
	}
}

// end returns the first entry that is in no batch.
func (b *batcher) end() int64 { return b.ends[openBatches-1] }
