package protocol

import (
	"cmp"
	"fmt"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/entry"
)

// beginReading enters the reading phase, and chooses the entry to start from. Entries up to the highest LAC, and
// all entries before the last fragment, are confirmed and need no write-back.
func (r *Recovery) beginReading() {
	r.phase = reading
	r.start = max(r.lac+1, r.lastFragment.FirstEntry)
	// A salvage reads the whole fragment, because even a confirmed entry may have been only on lost bookies.
	if r.salvaging {
		r.start = r.lastFragment.FirstEntry
	}
	// The entry before start is read too, because it carries the ledger's length up to start. At the start of
	// the fragment, FirstOffset gives that length.
	r.next = max(r.start-1, r.lastFragment.FirstEntry)
	r.replicator = newReplicator(r.quorum, Ensemble(r.lastFragment), r.start, r.lastFragment.FirstOffset)
	r.replicator.recovery = true
}

// readForward decides, entry by entry, whether each is present or absent. It stops at the ledger's end, when the
// write-back is full, or at an entry that needs more answers, for which it returns the Reads to send.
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
		verdict := r.quorum.Decide(r.next, validCopy, absent, silent)
		if r.salvaging {
			verdict = r.decideForSalvage(validCopy, absent, silent)
		}

		switch verdict {
		case fencing.Present:
			r.keepEntry(found)
		case fencing.Absent:
			r.phase = finishingWriteBack
			if r.next < r.start {
				r.end(fmt.Errorf("%w: confirmed entry %d of ledger %d is on none of its bookies", ErrCorrupt, r.next, r.updater.record.Id))
			}
		case fencing.Unknown:
			r.end(r.tooFewBookies(fmt.Sprintf("too few of its bookies can say whether entry %d exists", r.next)))
		case fencing.Undecided:
			return r.askWitnesses(r.quorum.WriteSet(r.next) &^ (absent | silent))
		}
	}
	return nil
}

// writeBackIsFull reports whether reading must wait for the write-back to catch up, which bounds memory.
func (r *Recovery) writeBackIsFull() bool {
	back := &r.replicator
	if back.allConfirmed() {
		return false
	}
	unconfirmedBytes := back.at(back.next()-1).end - back.confirmedLength
	return back.next()-back.confirmed > writeBackEntries || unconfirmedBytes > writeBackBytes
}

// keepEntry makes a present entry part of the ledger. It writes the entry back byte for byte, so the LAC that
// the entry carries does not advance. The entry before start only supplies the ledger's length.
func (r *Recovery) keepEntry(found entry.Entry) {
	if found.ID < r.start {
		r.replicator.confirmedLength = found.End
	} else {
		r.replicator.push(found.Raw, found.End, 0)
	}
	delete(r.found, found.ID)
	r.next++
}

// askWitnesses returns a Read from entry next for each of slots that has no Read in flight.
func (r *Recovery) askWitnesses(slots fencing.Slots) []Read {
	var reads []Read
	for position := range r.witnesses {
		if w := &r.witnesses[position]; slots.Has(position) && !w.reading {
			w.reading = true
			reads = append(reads, Read{Slot: position, To: w.member, First: r.next})
		}
	}
	return reads
}

// ReadAnswered answers a Read with the bookie's reply: the encoded entries, which it verifies, and the entry
// before which the bookie denies having any others. A failed or damaged reply never counts as a denial.
func (r *Recovery) ReadAnswered(read Read, encoded []byte, absentBefore int64, err error) {
	if r.phase != reading {
		return
	}
	w := &r.witnesses[read.Slot]
	w.reading = false
	entries, damage := entry.DecodeAll(nil, encoded, r.updater.record.Id)
	for _, e := range entries {
		if e.ID >= r.next {
			r.found[e.ID] = e
		}
	}

	err = cmp.Or(err, damage)
	if err == nil && absentBefore > read.First {
		w.absentBefore = absentBefore
		return
	}
	w.silentOn = read.First
	// A reply that has no error and denies nothing comes from a bookie that has lost its state.
	w.failure = cmp.Or(err, ErrLostState)
}
