package protocol

import (
	"cmp"
	"fmt"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/entry"
)

func (r *Recovery) beginReading() {
	r.phase = reading
	r.start = max(r.lac+1, r.snapshot.FirstEntry)
	// Even a confirmed entry may have been only on the bookies that are gone.
	if r.salvaging {
		r.start = r.snapshot.FirstEntry
	}
	// The entry before start is read too, for its length, unless the fragment gives that.
	r.next = max(r.start-1, r.snapshot.FirstEntry)
	r.replicator = newReplicator(r.quorum, Ensemble(r.snapshot), r.start, r.snapshot.FirstOffset)
	r.replicator.recovery = true
}

// readForward judges entries in order, until one needs more answers.
func (r *Recovery) readForward() []Read {
	for r.phase == reading && !r.writeBackIsFull() {
		var absent, silent fencing.Slots
		for position, w := range r.witnesses {
			if w.absentBefore > r.next {
				absent |= fencing.Slot(position)
			} else if w.silentOn == r.next || r.isGone(w) {
				silent |= fencing.Slot(position)
			}
		}
		found, validCopy := r.found[r.next]
		verdict := r.quorum.Judge(r.next, validCopy, absent, silent)
		if r.salvaging {
			verdict = r.judgeSalvage(validCopy, absent, silent)
		}
		switch verdict {
		case fencing.Present:
			r.keep(found)
		case fencing.Absent:
			r.phase = settling
			if r.next < r.start {
				r.end(fmt.Errorf("%w: confirmed entry %d of ledger %d is on none of its bookies", ErrCorrupt, r.next, r.cell.record.Id))
			}
		case fencing.Unknown:
			r.end(r.unsettled(fmt.Sprintf("too few of its bookies can say whether entry %d exists", r.next)))
		case fencing.Undecided:
			return r.ask(r.quorum.WriteSet(r.next) &^ (absent | silent))
		}
	}
	return nil
}

func (r *Recovery) writeBackIsFull() bool {
	back := &r.replicator
	return !back.allConfirmed() &&
		(back.next()-back.confirmed > writeBackEntries || back.at(back.next()-1).end-back.confirmedLength > writeBackBytes)
}

// keep writes an entry back as it is, so the LAC that it carries does not advance.
func (r *Recovery) keep(found entry.Entry) {
	if found.ID < r.start {
		r.replicator.confirmedLength = found.End
	} else {
		r.replicator.push(found.Raw, found.End, 0)
	}
	delete(r.found, found.ID)
	r.next++
}

func (r *Recovery) ask(slots fencing.Slots) []Read {
	var reads []Read
	for position := range r.witnesses {
		if w := &r.witnesses[position]; slots.Has(position) && !w.reading {
			w.reading = true
			reads = append(reads, Read{Slot: position, To: w.member, First: r.next})
		}
	}
	return reads
}

// ReadAnswered answers a Read with the bookie's reply, which it verifies.
func (r *Recovery) ReadAnswered(read Read, encoded []byte, absentBefore int64, err error) {
	if r.phase != reading {
		return
	}
	w := &r.witnesses[read.Slot]
	w.reading = false
	entries, damage := entry.DecodeAll(nil, encoded, r.cell.record.Id)
	for _, e := range entries {
		if e.ID >= r.next {
			r.found[e.ID] = e
		}
	}
	if err = cmp.Or(err, damage); err == nil && absentBefore > read.First {
		w.absentBefore = absentBefore
		return
	}
	w.silentOn, w.failure = read.First, cmp.Or(err, ErrLostState)
}
