// Package placement chooses bookies for the slots of an ensemble. It does no I/O.
package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/daybook-storage/daybook/fencing"
)

// weightCap keeps a large, empty bookie from being in every new ledger.
const weightCap = 3

// Shuffle orders bookies so that each comes first with a chance in proportion to its
// free space, up to a few times the median. random gives each a number in [0, 1).
func Shuffle[Bookie comparable](bookies []Bookie, freeBytes func(Bookie) uint64, random func(Bookie) float64) {
	weights := make([]float64, len(bookies))
	for i, bookie := range bookies {
		weights[i] = float64(freeBytes(bookie)) + 1
	}
	sorted, waits := slices.Sorted(slices.Values(weights)), map[Bookie]float64{}
	for i, bookie := range bookies {
		waits[bookie] = -math.Log(1-random(bookie)) / min(weights[i], weightCap*sorted[len(sorted)/2])
	}
	slices.SortFunc(bookies, func(a, b Bookie) int { return cmp.Compare(waits[a], waits[b]) })
}

// Layout is the rack of each slot of an ensemble.
type Layout struct {
	Quorum fencing.Quorum
	Racks  []string
}

// NewLayout has every slot in the rack without a name.
func NewLayout(quorum fencing.Quorum) Layout { return Layout{quorum, make([]string, quorum.Ensemble)} }

// Slots is every position.
func (l Layout) Slots() []int {
	slots := make([]int, len(l.Racks))
	for i := range slots {
		slots[i] = i
	}
	return slots
}

// crowding counts, over the write sets of a slot, the others that are in a rack.
// Slots in ignored have no bookie yet.
func (l Layout) crowding(position int, rack string, ignored fencing.Slots) (count int) {
	var inRack fencing.Slots
	for other, theirs := range l.Racks {
		if theirs == rack && other != position && !ignored.Has(other) {
			inRack |= fencing.Slot(other)
		}
	}
	for entry := range int64(l.Quorum.Ensemble) {
		if writeSet := l.Quorum.WriteSet(entry); writeSet.Has(position) {
			count += (writeSet & inRack).Len()
		}
	}
	return count
}

// IsCrowded reports whether a slot shares a write set with another of its rack.
func (l Layout) IsCrowded(position int) bool { return l.crowding(position, l.Racks[position], 0) > 0 }

// Improves reports whether a slot's write sets would be better spread with it in another rack.
func (l Layout) Improves(position int, rack string) bool {
	return l.crowding(position, rack, 0) < l.crowding(position, l.Racks[position], 0)
}

// Fill chooses a candidate for each vacant slot, for as long as they last, so that no
// other would spread the write sets better. Among equals it takes the earliest. It gets
// the candidates' racks, and returns their indexes.
func (l Layout) Fill(vacant []int, candidates []string) []int {
	l.Racks = slices.Clone(l.Racks)
	var empty fencing.Slots
	for _, position := range vacant {
		empty |= fencing.Slot(position)
	}
	chosen := slices.Repeat([]int{-1}, min(len(vacant), len(candidates)))
	// Each change after the first round lowers the total crowding, so this ends.
	for changed := true; changed; {
		changed = false
		for i, position := range vacant[:len(chosen)] {
			for next, rack := range candidates {
				if !slices.Contains(chosen, next) && (chosen[i] < 0 || l.crowding(position, rack, empty) < l.crowding(position, l.Racks[position], empty)) {
					chosen[i], l.Racks[position], changed = next, rack, true
				}
			}
			empty &^= fencing.Slot(position)
		}
	}
	return chosen
}
