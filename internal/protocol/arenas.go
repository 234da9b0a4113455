package protocol

import (
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

// The size requested for an arena is at most arenaBytes, since a writer that slows down can hold one for long. Large
// entries soon fill theirs, and get room for arenaEntries, within largeArenaBytes unless a single entry is larger.
const (
	arenaBytes      = 256 << 10
	arenaEntries    = 16
	largeArenaBytes = 1 << 20
)

// A writer that waits for its turn gets room for heldEntries, but no more than heldArenaBytes, since thousands may wait.
const (
	heldEntries    = 6
	heldArenaBytes = 8 << 10
)

// arena is a pooled buffer that holds consecutive encoded entries side by side, so that an Add can refer to
// many of them with one slice.
type arena struct {
	buffer *[]byte
	// end is the id of the entry after the arena's last.
	end int64
	// drops is the value of replicator.drops when the arena was started.
	drops int
}

// arenas hold a writer's pending entries, oldest first.
type arenas []arena

// encode appends e to the newest arena, or to a new one if it does not fit, and returns the encoding. A new
// arena is sized by backlog, the cost of the pending entries: a busy writer gets large arenas, and a lone
// append takes only the memory that it needs.
func (as *arenas) encode(e *entry.Entry, backlog int64, drops int) (raw []byte) {
	size := e.MaxSize()
	n := len(*as)
	if n == 0 || (*as)[n-1].room() < size {
		limit := min(max(arenaBytes, arenaEntries*size), largeArenaBytes)
		entries := max(1, int(min(backlog, int64(limit)))/size)
		buffer := buffers.Shared.Get(entries * size)
		*buffer = (*buffer)[:0]
		*as = append(*as, arena{buffer: buffer, drops: drops})
		n++
	}

	a := &(*as)[n-1]
	start := len(*a.buffer)
	*a.buffer = e.AppendTo(*a.buffer)
	a.end = e.ID + 1
	return (*a.buffer)[start:]
}

func (a *arena) room() int { return cap(*a.buffer) - len(*a.buffer) }

// release lets go of the arenas whose entries all precede first. An arena returns to the pool only if no member
// was dropped during its life, because only then has every add of its entries been answered. Otherwise an add
// may still be sent or stored from that memory, so the arena is left to the garbage collector.
func (as *arenas) release(first int64, drops int) {
	for len(*as) > 0 && (*as)[0].end <= first {
		if (*as)[0].drops == drops {
			buffers.Shared.Put((*as)[0].buffer)
		}
		(*as)[0] = arena{}
		*as = (*as)[1:]
	}
	if len(*as) == 0 {
		*as = nil
	}
}
