package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/metadata"
)

// Each record carries the oldest format version whose programs understand it, so that an older program refuses
// the record and never misreads it. The format version of the record at RecordPath is the cluster's format, and
// no record of a newer format may be written.
const (
	// Format1 is the first format. A record keeps this version unless it uses something from a later
	// one.
	Format1 = 1
	// Format2 adds the journal, the identities of ledgers and the records of their deletion.
	Format2 = 2
	// LatestFormat is the highest version that this program reads.
	LatestFormat = Format2
)

// ErrBadRecord means that a stored record cannot be understood.
var ErrBadRecord = errors.New("unreadable record")

// ErrPageMissing means that a page of a chain or of the name index is not there, though its parent names it.
// That is damage, unless the parent has changed since it was read.
var ErrPageMissing = errors.New("a page is missing")

// Record is a protobuf message that is stored with a format version.
type Record interface {
	proto.Message
	GetFormatVersion() uint32
}

// Encode returns the stored form of a record. It panics if the record has no format version or has invalid
// UTF-8. Either is a bug, since input is validated before it is put in a record.
func Encode(record Record) []byte {
	data, err := proto.Marshal(record)
	if err != nil || record.GetFormatVersion() == 0 {
		panic(fmt.Sprintf("cannot encode %T at format version %d: %v", record, record.GetFormatVersion(), err))
	}
	return data
}

// Decode parses a stored record. It fails with ErrBadRecord if the data is malformed, or has a format version
// that this program does not know.
func Decode(data []byte, record Record) error {
	if err := proto.Unmarshal(data, record); err != nil {
		return fmt.Errorf("%w: %w", ErrBadRecord, err)
	}
	if version := record.GetFormatVersion(); version < Format1 || version > LatestFormat {
		return fmt.Errorf("%w: it has format version %d and this program reads %d to %d", ErrBadRecord, version, Format1, LatestFormat)
	}
	return nil
}

// Get reads the record at p and returns the node's version. The read may be stale.
func Get(ctx context.Context, store metadata.Store, p string, record Record) (int64, error) {
	node, err := store.Get(ctx, p)
	if err != nil {
		return 0, err
	}
	if err := Decode(node.Data, record); err != nil {
		return 0, fmt.Errorf("%s: %w", p, err)
	}
	return node.Version, nil
}

// GetLatest is like Get, but sees every commit made before the call.
func GetLatest(ctx context.Context, store metadata.Store, p string, record Record) (int64, error) {
	if err := store.Sync(ctx); err != nil {
		return 0, err
	}
	return Get(ctx, store, p, record)
}

// Commit commits ops, and creates any missing parent directories of the nodes that they create. It fails with
// metadata.ErrConflict if Tree.Prune keeps removing a parent before ops can be committed.
func Commit(ctx context.Context, store metadata.Store, ops ...metadata.Op) error {
	// Each round creates the missing parent of one operation, so there are at most as many rounds as operations.
	for range ops {
		_, err := store.Commit(ctx, ops...)
		failed, ok := errors.AsType[*metadata.OpError](err)
		if !ok || !errors.Is(err, metadata.ErrNotFound) || ops[failed.Index].Kind != metadata.OpCreate {
			return err
		}
		err = Commit(ctx, store, metadata.Create(path.Dir(failed.Path), nil))
		if err != nil && !errors.Is(err, metadata.ErrExists) {
			return err
		}
	}
	_, err := store.Commit(ctx, ops...)
	failed, ok := errors.AsType[*metadata.OpError](err)
	if ok && errors.Is(err, metadata.ErrNotFound) && ops[failed.Index].Kind == metadata.OpCreate {
		return fmt.Errorf("the parent of %q was pruned: %w", failed.Path, metadata.ErrConflict)
	}
	return err
}

// QuorumRecord returns the stored form of q.
func QuorumRecord(q fencing.Quorum) *recordsv1.Quorum {
	return &recordsv1.Quorum{Ensemble: uint32(q.Ensemble), Write: uint32(q.Write), Ack: uint32(q.Ack)}
}

// QuorumOf reads a stored quorum. A nil record gives the zero Quorum.
func QuorumOf(record *recordsv1.Quorum) fencing.Quorum {
	return fencing.Quorum{Ensemble: int(record.GetEnsemble()), Write: int(record.GetWrite()), Ack: int(record.GetAck())}
}

// EpochOf reads a stored epoch. A nil record gives the zero Epoch.
func EpochOf(record *recordsv1.Epoch) fencing.Epoch {
	return fencing.Epoch{Number: record.GetNumber(), Automatic: record.GetAutomatic()}
}
