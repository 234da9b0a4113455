package protocol

import (
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const arenaBytes = 256 << 10

// arena lays consecutive entries side by side, so that they are sent as one piece.
type arena struct {
	buffer *[]byte
	// end is the entry after its last, and drops the replicator's count before its first.
	end   int64
	drops int
}

// arenas hold a writer's pending entries, oldest first.
type arenas []arena

// encode sizes a new arena by the backlog, so that a lone append takes only its own room.
func (as *arenas) encode(e *entry.Entry, backlog int64, drops int) (raw []byte) {
	size, n := e.MaxSize(), len(*as)
	if n == 0 || (*as)[n-1].room() < size {
		buffer := buffers.Shared.Get(size * max(1, int(min(backlog, arenaBytes))/size))
		*buffer = (*buffer)[:0]
		*as, n = append(*as, arena{buffer: buffer, drops: drops}), n+1
	}
	a := &(*as)[n-1]
	start := len(*a.buffer)
	*a.buffer, a.end = e.AppendTo(*a.buffer), e.ID+1
	return (*a.buffer)[start:]
}

func (a *arena) room() int { return cap(*a.buffer) - len(*a.buffer) }

// release gives up the entries before first. Their memory is used again only if no bookie was dropped while it was held:
// then every add of them has been answered, and otherwise one may yet be sent or stored.
func (as *arenas) release(first int64, drops int) {
	for ; len(*as) > 0 && (*as)[0].end <= first; *as = (*as)[1:] {
		if (*as)[0].drops == drops {
			buffers.Shared.Put((*as)[0].buffer)
		}
		(*as)[0] = arena{}
	}
	if len(*as) == 0 {
		*as = nil
	}
}
