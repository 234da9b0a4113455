package protocol

import (
	"errors"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
)

// NewSalvage is a Recovery for a ledger of which too many bookies are gone for good to find its end. It fences all
// the others, and closes the ledger before the first entry of its last fragment of which none of them has a copy.
// That entry and later ones may have been acknowledged, so only an operator may ask for this.
func NewSalvage(record *recordsv1.Ledger, version int64, gone []string) *Recovery {
	r := NewRecovery(record, version, false)
	r.salvaging, r.gone = true, gone
	return r
}

// HighestConfirmed is the last entry that a fenced bookie knows to have been acknowledged.
func (r *Recovery) HighestConfirmed() int64 { return r.lac }

func (r *Recovery) isGone(w witness) bool { return slices.Contains(r.gone, w.member.ID) }

// awaitSurvivors begins to read once every bookie that is not gone has answered its fence.
func (r *Recovery) awaitSurvivors() {
	answered := true
	for position, w := range r.witnesses {
		switch {
		// A bookie with lost state takes no adds from the writer, and may still hold some entries.
		case r.isGone(w), r.fenced.Has(position), errors.Is(w.failure, ErrLostState):
		case r.fenceFailed.Has(position):
			r.end(r.unsettled("a bookie that is not named as gone could not be fenced"))
		default:
			answered = false
		}
	}
	if answered && r.phase == fencingBookies {
		r.beginReading()
	}
}

// judgeSalvage takes an entry for absent once no bookie is left that could return it.
func (r *Recovery) judgeSalvage(validCopy bool, absent, silent fencing.Slots) fencing.Verdict {
	for position, w := range r.witnesses {
		_, damaged := errors.AsType[DamagedCopy](w.failure)
		if silent.Has(position) && (r.isGone(w) || errors.Is(w.failure, ErrLostState) || damaged) {
			absent |= fencing.Slot(position)
		}
	}
	// Judge asks for Qw-Qa+1 denials. Passing it a Qa of 1 makes that every member of the write set.
	return fencing.Quorum{Ensemble: r.quorum.Ensemble, Write: r.quorum.Write, Ack: 1}.Judge(r.next, validCopy, absent, silent)
}
