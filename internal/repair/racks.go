package repair

import (
	"maps"
	"slices"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// RacksWithAckQuorum returns the racks that can end up with an ack quorum of a new ledger's write set, even
// though placement spreads the ledger as well as it can. Losing such a rack leaves too few bookies to recover
// the ledger. Bookies without a rack do not count as a rack.
func (v View) RacksWithAckQuorum(quorum fencing.Quorum) []string {
	racksByPool := map[string][]string{}
	for _, b := range v {
		if b.Mode == cluster.Normal {
			racksByPool[b.Pool] = append(racksByPool[b.Pool], b.Rack)
		}
	}

	found := map[string]bool{}
	for _, racks := range racksByPool {
		for _, rack := range slices.Compact(slices.Sorted(slices.Values(racks))) {
			if rack != "" && len(racks) >= quorum.Ensemble && canHoldAckQuorum(quorum, racks, rack) {
				found[rack] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// canHoldAckQuorum reports whether placement can put an ack quorum in the given rack. racks has the rack of
// each bookie in a pool. It tries the worst case: an ensemble for which placement breaks every tie in favour
// of that rack.
func canHoldAckQuorum(quorum fencing.Quorum, racks []string, rack string) bool {
	inRack := slices.DeleteFunc(slices.Clone(racks), func(r string) bool { return r != rack })
	others := slices.DeleteFunc(slices.Sorted(slices.Values(racks)), func(r string) bool { return r == rack })
	candidates := slices.Concat(inRack, others)

	layout := placement.NewLayout(quorum)
	var elsewhere fencing.Slots
	for position, chosen := range layout.Fill(layout.Slots(), candidates) {
		if candidates[chosen] != rack {
			elsewhere |= fencing.Slot(position)
		}
	}
	return !quorum.Covered(elsewhere)
}
