package protocol

import (
	"errors"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
)

// NewSalvage returns a Recovery for an unrecoverable ledger: one that has lost too many bookies for its end
// to be found. gone has the ids of the lost bookies. The salvage fences all the survivors, and closes the
// ledger before the first entry of the last fragment that no survivor has. That entry and later ones may have
// been acknowledged, so only an operator may ask for a salvage.
func NewSalvage(record *recordsv1.Ledger, version int64, gone []string) *Recovery {
	r := NewRecovery(record, version, false)
	r.salvaging = true
	r.gone = gone
	return r
}

// HighestConfirmed returns the highest LAC that a fenced bookie has reported. A salvage that closes the ledger
// before this entry has certainly lost acknowledged data.
func (r *Recovery) HighestConfirmed() int64 { return r.lac }

func (r *Recovery) isGone(w witness) bool { return slices.Contains(r.gone, w.member.ID) }

// awaitSurvivors begins to read once every bookie that is not gone has answered its fence.
func (r *Recovery) awaitSurvivors() {
	answered := true
	for position, w := range r.witnesses {
		switch {
		// A bookie that has lost its state counts as having answered, since it refuses the writer's adds. It is
		// still read from, because it may hold some entries.
		case r.isGone(w), r.fenced.Has(position), errors.Is(w.failure, ErrLostState):
		case r.fenceFailed.Has(position):
			r.end(r.tooFewBookies("a bookie that is not named as gone could not be fenced"))
		default:
			answered = false
		}
	}
	if answered && r.phase == fencingBookies {
		r.beginReading()
	}
}

// decideForSalvage is Quorum.Decide for a salvage. The entry is absent only if no member of its write set can
// return it: each has denied it, is gone, has lost its state, or cannot read its copy. Unlike in an ordinary
// recovery, an absent entry may have been acknowledged.
func (r *Recovery) decideForSalvage(validCopy bool, absent, silent fencing.Slots) fencing.Verdict {
	for position, w := range r.witnesses {
		_, damaged := errors.AsType[DamagedCopy](w.failure)
		if silent.Has(position) && (r.isGone(w) || errors.Is(w.failure, ErrLostState) || damaged) {
			absent |= fencing.Slot(position)
		}
	}
	// Decide needs Write-Ack+1 denials, so with an Ack of 1 it needs a denial from the whole write set.
	unanimous := fencing.Quorum{Ensemble: r.quorum.Ensemble, Write: r.quorum.Write, Ack: 1}
	return unanimous.Decide(r.next, validCopy, absent, silent)
}
