package storageledger

import (
	"context"
	"errors"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// head is a segment's record as read at one version.
type head struct {
	*recordsv1.SegmentHead
	id      uint64
	version int64
}

func (h head) epoch() fencing.Epoch { return epochOf(h.Epoch) }
func (h head) chainEnd() int64      { return h.ChainOffset + chain.Length(h.Chain) }

func epochOf(record *recordsv1.Epoch) fencing.Epoch {
	return fencing.Epoch{Number: record.GetNumber(), Automatic: record.GetAutomatic()}
}

func epochRecord(epoch fencing.Epoch) *recordsv1.Epoch {
	return &recordsv1.Epoch{Number: epoch.Number, Automatic: epoch.Automatic}
}

// readHead is never stale: a stale head could name a tail that has since been
// replaced, and so hide acknowledged bytes.
func (s *Store) readHead(ctx context.Context, name string, id uint64) (head, error) {
	h := head{SegmentHead: &recordsv1.SegmentHead{}, id: id}
	var err error
	h.version, err = cluster.GetLatest(ctx, s.config.Metadata, cluster.Segments.Path(id), h.SegmentHead)
	if errors.Is(err, metadata.ErrNotFound) || err == nil && h.Name != name {
		err = errorf(ErrNotFound, name, "no incarnation %d of it exists; open it again", id)
	}
	return h, err
}

// errUnchanged is how a change says that the head is already as it should be.
var errUnchanged = errors.New("nothing to change")

// updateHead applies change to the latest head and commits the result with the
// operations that change returns. After a conflict or a lost reply it starts
// over, so change must recognise its own earlier work.
func (s *Store) updateHead(ctx context.Context, name string, id uint64, change func(head) ([]metadata.Op, error)) (head, error) {
	return cluster.Retry(ctx, func() (head, error) {
		h, err := s.readHead(ctx, name, id)
		if err != nil {
			return h, err
		}
		ops, err := change(h)
		if errors.Is(err, errUnchanged) {
			return h, nil
		} else if err != nil {
			return h, err
		}
		set := metadata.Set(cluster.Segments.Path(id), cluster.Encode(h.SegmentHead), h.version)
		h.version++
		return h, cluster.Commit(ctx, s.config.Metadata, append([]metadata.Op{set}, ops...)...)
	})
}
