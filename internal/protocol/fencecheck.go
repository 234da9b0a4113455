package protocol

import (
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// FenceCheck finds out whether a ledger was still its writer's when the check began: neither fenced nor closed.
//
// A fence is complete once Write-Ack+1 members of each write set have it. So it was not complete if Ack members
// of one write set answer "not fenced" afterwards. The questions must be sent after the check began, because an
// older answer says nothing of a fence that came since.
type FenceCheck struct {
	// Ensemble has the members to ask, by slot.
	Ensemble []Member

	quorum fencing.Quorum
	// unfenced has the slots that have answered "not fenced", and others those that have answered otherwise or failed.
	unfenced, others fencing.Slots
}

// CheckFence begins a FenceCheck. It returns nil if the bookies' answers would prove nothing. A close fences no
// bookie. And once a new fragment may be stored, a recovery may fence that fragment's members and not the
// writer's present ones.
func (w *Writer) CheckFence() *FenceCheck {
	r := &w.replicator
	if w.done || w.closing || r.proposal != nil {
		return nil
	}
	return &FenceCheck{Ensemble: r.ensemble(), quorum: r.quorum}
}

// Answered takes one member's answer. unfenced is false for a call that has failed.
func (c *FenceCheck) Answered(position int, unfenced bool) {
	if unfenced {
		c.unfenced |= fencing.Slot(position)
	} else {
		c.others |= fencing.Slot(position)
	}
}

// Done reports whether enough members have answered, and if so whether they have shown the ledger to be unfenced.
func (c *FenceCheck) Done() (done, unfenced bool) {
	unfenced = c.Suffices(c.unfenced)
	return unfenced || c.quorum.Covered(c.others), unfenced
}

// Suffices reports whether "not fenced" from these slots shows the ledger to be unfenced: the others alone could not
// complete a fence.
func (c *FenceCheck) Suffices(slots fencing.Slots) bool {
	return !c.quorum.Covered(c.quorum.All() &^ slots)
}

// Question returns what to ask the member in a slot.
func (c *FenceCheck) Question(ledger ledgerref.Ref, position int) *bookiev1.FenceQuestion {
	return &bookiev1.FenceQuestion{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Incarnation: c.Ensemble[position].Incarnation}
}
