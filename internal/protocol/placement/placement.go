// Package placement chooses bookies for the slots of an ensemble. Shuffle orders the candidates at random,
// favouring free space, and Layout picks among them so that each write set spans as many racks as it can.
// The ledger client uses it for new ensembles and replacements, and repair for the targets of copies. It does
// no I/O: callers list and probe the bookies, and supply the random numbers.
package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/daybook-storage/daybook/fencing"
)

// weightCap limits a bookie's weight to this multiple of the median, so that a large, empty bookie is not chosen
// for every new ledger.
const weightCap = 3

// Shuffle orders bookies at random. A bookie's chance to come first is in proportion to its free space, capped
// by weightCap. random returns a number in [0, 1) for a bookie.
func Shuffle[Bookie comparable](bookies []Bookie, freeBytes func(Bookie) uint64, random func(Bookie) float64) {
	weights := make([]float64, len(bookies))
	for i, bookie := range bookies {
		weights[i] = float64(freeBytes(bookie)) + 1
	}
	sorted := slices.Sorted(slices.Values(weights))

	// Each bookie draws an exponentially distributed wait whose rate is its weight. Sorting by the waits is
	// weighted sampling without replacement.
	waits := map[Bookie]float64{}
	for i, bookie := range bookies {
		median := sorted[len(sorted)/2]
		waits[bookie] = -math.Log(1-random(bookie)) / min(weights[i], weightCap*median)
	}
	slices.SortFunc(bookies, func(a, b Bookie) int { return cmp.Compare(waits[a], waits[b]) })
}

// Layout is the rack of each slot of an ensemble.
type Layout struct {
	Quorum fencing.Quorum
	Racks  []string
}

// NewLayout returns a layout in which every slot has the empty rack name, as a bookie without a rack has.
func NewLayout(quorum fencing.Quorum) Layout { return Layout{quorum, make([]string, quorum.Ensemble)} }

// Slots returns every position of the ensemble, in order.
func (l Layout) Slots() []int {
	slots := make([]int, len(l.Racks))
	for i := range slots {
		slots[i] = i
	}
	return slots
}

// crowding measures how badly the slot at position would be placed in rack; lower is better. For each write set
// that includes the slot, it counts the other slots in that rack. It skips the slots in ignored, which have no
// bookie yet.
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

// IsCrowded reports whether a slot shares a write set with another slot in the same rack.
func (l Layout) IsCrowded(position int) bool { return l.crowding(position, l.Racks[position], 0) > 0 }

// Improves reports whether moving a slot to rack would spread its write sets over the racks better.
func (l Layout) Improves(position int, rack string) bool {
	return l.crowding(position, rack, 0) < l.crowding(position, l.Racks[position], 0)
}

// Fill chooses bookies for the vacant slots. candidates has the rack of each available bookie, and element i of
// the result is the index of the candidate chosen for vacant[i]. The result is shorter than vacant if the
// candidates run out. No unused candidate would spread a slot's write sets better than the chosen one, and among
// equals the earliest wins.
func (l Layout) Fill(vacant []int, candidates []string) []int {
	l.Racks = slices.Clone(l.Racks)
	var empty fencing.Slots
	for _, position := range vacant {
		empty |= fencing.Slot(position)
	}
	chosen := slices.Repeat([]int{-1}, min(len(vacant), len(candidates)))

	// The first round fills the slots. Every later change lowers the total crowding, so the loop ends.
	for changed := true; changed; {
		changed = false
		for i, position := range vacant[:len(chosen)] {
			for next, rack := range candidates {
				if slices.Contains(chosen, next) {
					continue
				}
				if chosen[i] < 0 || l.crowding(position, rack, empty) < l.crowding(position, l.Racks[position], empty) {
					chosen[i] = next
					l.Racks[position] = rack
					changed = true
				}
			}
			empty &^= fencing.Slot(position)
		}
	}
	return chosen
}
