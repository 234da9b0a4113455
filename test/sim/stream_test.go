package sim

import (
	"encoding/binary"
	"math"

	"github.com/daybook-storage/daybook/fencing"
)

// unitBytes is the size of a unit, in which the checker counts positions. A log's record is one unit, and so
// is each entry of a segment's write.
const unitBytes = 4

// write is one atomic write. Each of its units holds its id and the unit's index.
type write struct {
	id, units int
	epoch     fencing.Epoch
	// previous is the same client's write before this one. It must be stored if this one is.
	previous *write
	// position is where the write is stored, or -1 while that is unknown.
	position int64
	// barred, if not empty, is the reason why the write must never be stored.
	barred string
	// sent counts the attempts to send it.
	sent int
	// wasRefused is set if its first sending was turned down because of a takeover.
	wasRefused bool
}

func (w *write) unit(index int) []byte {
	return binary.BigEndian.AppendUint32(nil, uint32(w.id<<8|index))
}

// stream is the checker of the segment or log. It collects all that clients were told, with positions counted
// in units, and requires that it fits one sequence of writes.
type stream struct {
	*world
	writes []*write
	placed map[int64]*write
	// length is the greatest length that any client was told of, and truncated the highest position to which
	// any client has asked to truncate.
	length, truncated int64
	// owners has, for each epoch, the least length that its owner has read. No write of an earlier epoch may
	// be stored at or past that length.
	owners  map[fencing.Epoch]int64
	owner   fencing.Epoch
	deleted bool
}

func (s *stream) newWrite(epoch fencing.Epoch, units int, previous *write) *write {
	w := &write{id: len(s.writes), units: units, epoch: epoch, previous: previous, position: -1}
	if s.writes = append(s.writes, w); epoch.Compare(s.owner) < 0 {
		s.reach("an old owner's write")
		w.barred = "it began after a takeover"
	} else if s.deleted {
		s.reach("a write after a deletion")
		w.barred = "it began after a deletion"
	}
	s.log("write %d has %d units and epoch %v", w.id, units, epoch)
	return w
}

func (s *stream) place(w *write, position int64) {
	s.require(w.position < 0 || w.position == position, "write %d is at both %d and %d", w.id, w.position, position)
	s.require(w.barred == "", "write %d is stored, though %s", w.id, w.barred)
	// A rollback may undo a takeover that was not acknowledged, and then a second sending can succeed.
	s.require(!w.wasRefused || w.sent > 1 && s.rollbacks > 0, "write %d is stored, though it was refused", w.id)
	w.position, s.length = position, max(s.length, position+int64(w.units))
	for at := position; at < position+int64(w.units); at++ {
		if other := s.placed[at]; other != nil && other != w {
			s.require(false, "position %d has both write %d and write %d", at, other.id, w.id)
		}
		s.placed[at] = w
	}
}

func (s *stream) acknowledged(w *write, position int64) {
	s.log("write %d is acknowledged at %d", w.id, position)
	if w.sent > 1 {
		s.reach("a write that is sent again")
	}
	s.place(w, position)
}

func (s *stream) refused(w *write) {
	s.require(w.position < 0, "write %d is stored, though it was refused", w.id)
	w.wasRefused = true
}

func (s *stream) opened(epoch fencing.Epoch, exclusive bool) {
	s.log("epoch %v is opened", epoch)
	_, taken := s.owners[epoch]
	s.require(!taken || !exclusive, "epoch %v has two owners", epoch)
	if !taken {
		s.owners[epoch] = math.MaxInt64
	}
	if epoch.Compare(s.owner) > 0 {
		s.owner = epoch
	}
}

// saw checks the result of a read to the end: data, which begins at the position start. The reader had opened
// epoch, and the length was known to be at least floor when the read began.
func (s *stream) saw(epoch fencing.Epoch, floor, start int64, data []byte) {
	end := start + int64(len(data)/unitBytes)
	s.log("a reader sees %d to %d", start, end)
	s.require(start <= s.truncated, "it starts at %d, and was truncated to %d", start, s.truncated)
	s.require(end >= floor, "a reader sees %d units after %d were promised", end, floor)
	for i := range end - start {
		unit := int(binary.BigEndian.Uint32(data[i*unitBytes:]))
		w, position := s.writes[unit>>8], start+i-int64(unit&0xff)
		s.place(w, position)
		s.require(position+int64(w.units) <= end, "a reader sees part of write %d", w.id)
	}
	if found, ok := s.owners[epoch]; ok {
		s.owners[epoch] = min(found, end)
	}
}

// glimpsed is like saw, for a read that may have seen a change which was not acknowledged yet, such as a
// concat. A rollback may undo that change, so only the data below floor is checked.
func (s *stream) glimpsed(floor, start int64, data []byte) {
	end := start + int64(len(data)/unitBytes)
	s.require(end >= floor, "a reader sees %d units after %d were promised", end, floor)
	s.saw(fencing.Epoch{}, floor, start, data[:max(0, min(end, floor)-start)*unitBytes])
}

// checkOrder requires that each client's writes are stored in order, and that no write of an old owner was
// stored after a later owner had read the end.
func (s *stream) checkOrder() {
	for _, w := range s.writes {
		if w.position < 0 {
			continue
		}
		if before := w.previous; before != nil && (before.position >= w.position || before.position < 0 && s.truncated == 0) {
			s.require(false, "write %d is stored without write %d before it", w.id, before.id)
		}
		for epoch, found := range s.owners {
			s.require(w.epoch.Compare(epoch) >= 0 || w.position < found, "write %d came after a later owner had read the end", w.id)
		}
	}
}
