package storageledger

import (
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier2"
)

// head is a segment's record as it was read at one version.
type head = catalog.Head[*recordsv1.SegmentHead]

// openTailError asks lifecycle.Chains.WithoutTail to close a segment's tail and try the change again.
type openTailError = lifecycle.OpenTailError[*recordsv1.SegmentHead]

// segmentKind tells package lifecycle how a segment's chain is stored.
var segmentKind = lifecycle.Kind[*recordsv1.SegmentHead]{
	Layout: catalog.Layout[*recordsv1.SegmentHead]{
		Heads: cluster.Segments, Names: cluster.SegmentNames, Subject: failure.Segment, WorkLists: workLists,
	},
	Unit:     chain.Bytes,
	Tag:      ledgerref.SegmentTag,
	Chain:    getChain,
	SetChain: setChain,
	Placement: func(r *recordsv1.SegmentHead) (*recordsv1.Quorum, string) {
		return r.Policy.GetQuorum(), r.Policy.GetPool()
	},
	ReadEnding:   readEnding,
	ErrTruncated: errTruncated,
	ErrPastEnd:   errOutOfRange,
}

func getChain(r *recordsv1.SegmentHead) lifecycle.Chain {
	return lifecycle.Chain{Links: r.Chain, Base: r.ChainOffset, Start: r.StartOffset, Tail: r.Tail, TailCount: r.Tails, Sealed: r.Sealed}
}

func setChain(r *recordsv1.SegmentHead, c lifecycle.Chain) {
	r.Chain = c.Links
	r.ChainOffset = c.Base
	r.StartOffset = c.Start
	r.Tail = c.Tail
	r.Tails = c.TailCount
	r.FormatVersion = max(r.FormatVersion, chain.Format(c.Links, c.Tail))
}

// chainEnd is the offset at which the closed ledgers end, and the tail starts.
func chainEnd(h head) int64 { return getChain(h.Record).End() }

// tailLedger is the tail's ledger, or the zero Ref if there is no tail.
func tailLedger(h head) ledgerref.Ref { return ledgerref.In(h.Record.Tail) }

// epochOf is the epoch of the segment's owner.
func epochOf(h head) fencing.Epoch { return cluster.EpochOf(h.Record.Epoch) }

func epochRecord(epoch fencing.Epoch) *recordsv1.Epoch {
	return &recordsv1.Epoch{Number: epoch.Number, Automatic: epoch.Automatic}
}

func checkOwner(h head, handle tier2.Handle) error {
	if handle.Epoch != epochOf(h) {
		return errNotOwner(h, handle.Epoch)
	}
	return nil
}
