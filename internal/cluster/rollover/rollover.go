// Package rollover carries the auditor's rollover requests to the writers of open ledgers. Repair may not change
// the last fragment of an open ledger, so it asks the writer to start a new one. A writer can be in any process,
// and has no address. So the auditor publishes one list of requests in the metadata store, and every ledger
// client watches that list.
//
// The stored records and their path call a rollover request a "summons".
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

// Request is a rollover request: it asks a ledger's writer to replace some members, and to show that it is
// alive.
type Request struct {
	Ledger uint64
	// Number is what the writer stores in the Answered field of its ledger's record, as its answer.
	Number int64
	// Leave has the members to replace, and may be empty.
	Leave []protocol.Member
}

// Requests returns the metadata node that holds the encoded list of requests.
func Requests(store metadata.Store) coord.Setting {
	return coord.Setting{Store: store, Path: "/repair/summonses"}
}

// Encode encodes as many requests, from the first on, as fit in one metadata node. It also returns their count.
func Encode(requests []Request) ([]byte, int) {
	// margin is the most that one more request can add: a full ensemble of members with the longest ids.
	const margin = 16 << 10
	list := &recordsv1.SummonsList{FormatVersion: cluster.Format1}
	// Each member is stored once, and requests refer to it by its index in list.Members.
	indexes := map[protocol.Member]uint32{}
	// size estimates the length of the encoding. The constants added below allow for each field's tag and
	// length.
	size := 0
	for _, request := range requests {
		if size >= coord.MaxDataBytes-margin {
			break
		}
		record := &recordsv1.Summons{LedgerId: request.Ledger, Number: request.Number}
		for _, member := range request.Leave {
			if _, listed := indexes[member]; !listed {
				indexes[member] = uint32(len(list.Members))
				list.Members = append(list.Members, member.Record())
				size += proto.Size(member.Record()) + 3
			}
			record.Leave = append(record.Leave, indexes[member])
		}
		list.Summonses = append(list.Summonses, record)
		size += proto.Size(record) + 2
	}
	return cluster.Encode(list), len(list.Summonses)
}

// Follow calls deliver with the published requests, keyed by ledger id, and again whenever they change. It skips
// a list that it cannot decode, and returns when ctx ends or the store fails for good.
func Follow(ctx context.Context, store metadata.Store, deliver func(map[uint64]Request)) {
	for data, err := range Requests(store).Watch(ctx) {
		list := &recordsv1.SummonsList{}
		if err != nil || cluster.Decode(data, list) != nil {
			continue
		}
		byLedger := map[uint64]Request{}
		for _, record := range list.Summonses {
			next := Request{Ledger: record.LedgerId, Number: record.Number}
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
