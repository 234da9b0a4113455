package storageledger

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/metadata"
)

type storedHead = catalog.Head[*recordsv1.SegmentHead]

// head is a segment's record as read at one version.
type head struct {
	*recordsv1.SegmentHead
	id      uint64
	version int64
}

func headOf(h storedHead) head { return head{h.Record, h.ID, h.Version} }

func (h head) epoch() fencing.Epoch { return cluster.EpochOf(h.Epoch) }
func (h head) chainEnd() int64      { return h.ChainOffset + chain.Length(h.Chain) }

// tailLedger is the zero Ref if there is no tail.
func (h head) tailLedger() ledgerref.Ref { return ledgerref.In(h.GetTail()) }

// label is for a ledger that starts at offset. Only a tail has a number. It is nil but for a ledger of
// format 1, which has no journal: there the label is all that says whose the entries are.
func (h head) label(ledger ledgerref.Ref, offset, tailNumber int64) *recordsv1.Label {
	if ledger.Identity != 0 {
		return nil
	}
	return &recordsv1.Label{Owner: cmp.Or(h.Origin, h.id), Offset: offset, TailNumber: tailNumber, Epoch: h.Epoch, Restoration: h.Restoration}
}

// firstLabel adds to a ledger's label what only its first entry has.
func (h head) firstLabel(label *recordsv1.Label) *recordsv1.Label {
	if label == nil {
		return nil
	}
	first := proto.CloneOf(label)
	first.Name, first.Policy = h.Name, h.Policy
	return first
}

func epochRecord(epoch fencing.Epoch) *recordsv1.Epoch {
	return &recordsv1.Epoch{Number: epoch.Number, Automatic: epoch.Automatic}
}

// markers is the nodes by which background work finds a segment. They come and
// go in the same transactions as the head.
func (h head) markers() (paths []string) {
	if h.awaitsMerge() {
		paths = append(paths, cluster.Unmerged.Path(h.id))
	}
	if h.Policy.GetRetentionBytes() > 0 || h.Policy.GetRetentionAgeMs() > 0 {
		paths = append(paths, cluster.Retained.Path(h.id))
	}
	return paths
}

func (s *Store) readHead(ctx context.Context, name string, id uint64) (head, error) {
	h, err := s.heads.Read(ctx, name, id)
	return headOf(h), err
}

// updateHead is catalog.Update, which keeps the head's format version and the merger's marker in step.
func (s *Store) updateHead(ctx context.Context, name string, id uint64, change func(head) ([]metadata.Op, error)) (head, error) {
	updated, err := s.heads.Update(ctx, name, id, func(stored storedHead) ([]metadata.Op, error) {
		h := headOf(stored)
		marked := h.awaitsMerge()
		ops, err := change(h)
		h.FormatVersion = max(h.FormatVersion, chain.Format(h.Chain, h.Tail))
		switch marker := cluster.Unmerged.Path(id); {
		case h.awaitsMerge() && !marked:
			ops = append(ops, metadata.Create(marker, nil))
		case !h.awaitsMerge() && marked:
			ops = append(ops, metadata.Delete(marker, metadata.AnyVersion))
		}
		return ops, err
	})
	return headOf(updated), err
}

// extendChain adds links to h's chain, and unlinks whatever lies before the start offset.
func (s *Store) extendChain(ctx context.Context, h head, links ...*chain.Link) (ops []metadata.Op, err error) {
	edit := s.pages.Edit(ctx, h.Chain)
	edit.Append(links...)
	if chain.Length(links) > 0 {
		h.ExtentsAdded += chain.Extents(links)
	}
	h.ChainOffset += edit.DropPrefix(h.StartOffset-h.ChainOffset, chain.Bytes)
	h.Chain, ops, err = edit.Finish()
	return ops, err
}
