// Package rollover is how repair reaches the writers of open ledgers, in whatever
// process they are: the auditor publishes one list, which every ledger client watches.
package rollover

import (
	"context"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// Summons asks a ledger's writer to replace some members, and to answer with a number.
type Summons struct {
	Ledger uint64
	Number int64
	Leave  []protocol.Member
}

// Board holds the list.
func Board(store metadata.Store) coord.Setting {
	return coord.Setting{Store: store, Path: "/repair/summonses"}
}

// Encode makes a list of as many of summonses as fit, and says how many.
func Encode(summonses []Summons) ([]byte, int) {
	// This covers what one more summons may add: a full ensemble of the longest ids.
	const margin = 16 << 10
	list, indexes, size := &recordsv1.SummonsList{FormatVersion: cluster.FormatVersion}, map[protocol.Member]uint32{}, 0
	for i := 0; i < len(summonses) && size < coord.MaxDataBytes-margin; i++ {
		record := &recordsv1.Summons{LedgerId: summonses[i].Ledger, Number: summonses[i].Number}
		for _, member := range summonses[i].Leave {
			if _, listed := indexes[member]; !listed {
				indexes[member], list.Members = uint32(len(list.Members)), append(list.Members, member.Record())
				size += proto.Size(member.Record()) + 3
			}
			record.Leave = append(record.Leave, indexes[member])
		}
		list.Summonses, size = append(list.Summonses, record), size+proto.Size(record)+2
	}
	return cluster.Encode(list), len(list.Summonses)
}

// Follow passes on each list, by ledger, and returns when ctx ends or the store fails for good.
func Follow(ctx context.Context, store metadata.Store, deliver func(map[uint64]Summons)) {
	for data, err := range Board(store).Watch(ctx) {
		list := &recordsv1.SummonsList{}
		if err != nil || cluster.Decode(data, list) != nil {
			continue
		}
		byLedger := map[uint64]Summons{}
		for _, record := range list.Summonses {
			next := Summons{Ledger: record.LedgerId, Number: record.Number}
			for _, i := range record.Leave {
				if int(i) < len(list.Members) {
					next.Leave = append(next.Leave, protocol.MemberOf(list.Members[i]))
				}
			}
			byLedger[next.Ledger] = next
		}
		deliver(byLedger)
	}
}
