package damage

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/metadata"
)

// tier says where the heads of segments, or of logs, are stored.
type tier struct {
	// noun is "segment" or "log". It is also the key under which a ledger's custom metadata names the segment
	// or log that the ledger was made for.
	noun  string
	heads cluster.Tree
	// names is the path of the root of the tier's index of names.
	names string
	unit  chain.Unit
}

var (
	segments = tier{noun: ledgerref.SegmentTag, heads: cluster.Segments, names: cluster.SegmentNames, unit: chain.Bytes}
	logs     = tier{noun: ledgerref.LogTag, heads: cluster.Logs, names: cluster.LogNames, unit: chain.Entries}
	tiers    = []tier{segments, logs}
)

func (t tier) index(store metadata.Store) nameindex.Index {
	return nameindex.Index{Store: store, Root: t.names}
}

// head is what the heads of both tiers have in common. Positions are byte offsets in a segment, and addresses in a log.
type head struct {
	name    string
	version int64
	// first is the first position that is not truncated, and chainStart is the position at which the first
	// link starts.
	first, chainStart int64
	links             []*chain.Link
	tail              *recordsv1.Tail
}

// readHead reads a head. If the head cannot be decoded, it returns a *RecordError, with the head's version
// still set.
func (t tier) readHead(ctx context.Context, store metadata.Store, id uint64) (head, error) {
	if t == logs {
		r := &recordsv1.LogHead{}
		version, err := read(ctx, store, t.heads.Path(id), r)
		return head{name: r.Name, version: version, first: r.FirstAddress, chainStart: r.ChainAddress, links: r.Chain, tail: r.Tail}, err
	}
	r := &recordsv1.SegmentHead{}
	version, err := read(ctx, store, t.heads.Path(id), r)
	return head{name: r.Name, version: version, first: r.StartOffset, chainStart: r.ChainOffset, links: r.Chain, tail: r.Tail}, err
}
