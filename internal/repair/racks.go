package repair

import (
	"maps"
	"slices"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// RacksWithAckQuorum returns the racks that can hold an ack quorum of a new ledger, however well it is spread.
// Losing such a rack leaves too few bookies to recover the ledger. Bookies that name no rack are not in one.
func (v View) RacksWithAckQuorum(quorum fencing.Quorum) []string {
	pools := map[string][]string{}
	for _, b := range v {
		if b.Mode == cluster.Normal {
			pools[b.Pool] = append(pools[b.Pool], b.Rack)
		}
	}
	found := map[string]bool{}
	for _, racks := range pools {
		for _, rack := range slices.Compact(slices.Sorted(slices.Values(racks))) {
			if rack != "" && len(racks) >= quorum.Ensemble && canHoldAckQuorum(quorum, racks, rack) {
				found[rack] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// canHoldAckQuorum spreads an ensemble over the bookies' racks, and among equals takes those of one rack.
func canHoldAckQuorum(quorum fencing.Quorum, racks []string, rack string) bool {
	own := slices.DeleteFunc(slices.Clone(racks), func(r string) bool { return r != rack })
	candidates := slices.Concat(own, slices.DeleteFunc(slices.Sorted(slices.Values(racks)), func(r string) bool { return r == rack }))
	layout := placement.NewLayout(quorum)
	var elsewhere fencing.Slots
	for position, chosen := range layout.Fill(layout.Slots(), candidates) {
		if candidates[chosen] != rack {
			elsewhere |= fencing.Slot(position)
		}
	}
	return !quorum.Covered(elsewhere)
}
