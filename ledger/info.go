package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

// State is where a ledger is in its life.
type State string

// The states, in the order that a ledger passes through them.
const (
	Open       State = "open"
	InRecovery State = "in_recovery"
	Closed     State = "closed"
)

// Info is a ledger's metadata.
type Info struct {
	ID uint64
	// Identity is random, and tells this ledger from one that gets the same id after the metadata
	// has gone back in time. It is 0 for a ledger that was created at cluster format 1.
	Identity uint64
	State    State
	Quorum   fencing.Quorum
	Pool     string
	// FirstEntry is the first entry that can be read. It is 0 unless the ledger is trimmed.
	FirstEntry int64
	// LastEntry is the id of the last entry, and Length is the sum of all payload lengths, trimmed ones
	// included. They are -1 and 0 until the ledger is closed.
	LastEntry, Length int64
	// Fragments says which bookies store which entries, in entry order.
	Fragments []Fragment
	// Gaps lists the copies that repair has yet to complete.
	Gaps    []Gap
	Custom  map[string][]byte
	Created time.Time
}

// Member is a bookie as an ensemble names it: its id, and the incarnation of its disk. A bookie whose disk is
// wiped or swapped takes a new incarnation, and so is a different member.
type Member struct {
	ID          string
	Incarnation uint64
}

// Fragment names the ensemble that stores the entries from FirstEntry up to the start of the next fragment.
type Fragment struct {
	FirstEntry int64
	Ensemble   []Member
}

// Gap says that Member may lack entries from FirstEntry on, for example because it was down when they were
// written.
type Gap struct {
	Member     Member
	FirstEntry int64
	// EndEntry is the first entry past the gap, or 0 if the gap has no known end.
	EndEntry int64
}

// Info returns a ledger's current metadata.
func (c *Client) Info(ctx context.Context, id uint64) (Info, error) {
	record, _, err := c.readRecord(ctx, id)
	if err != nil {
		return Info{}, err
	}
	return infoOf(record), nil
}

func infoOf(record *recordsv1.Ledger) Info {
	info := Info{
		ID: record.Id, Identity: record.Identity, State: Open, Quorum: cluster.QuorumOf(record.Quorum), LastEntry: -1,
		Pool: record.Pool, FirstEntry: record.FirstEntry,
		Custom: record.Custom, Created: time.UnixMilli(record.CreatedUnixMs),
	}
	switch record.State {
	case protocol.InRecovery:
		info.State = InRecovery
	case protocol.Closed:
		info.State = Closed
		info.LastEntry = record.LastEntry
		info.Length = record.Length
	}
	for _, stored := range record.Fragments {
		fragment := Fragment{FirstEntry: stored.FirstEntry}
		for _, member := range protocol.Ensemble(stored) {
			fragment.Ensemble = append(fragment.Ensemble, Member(member))
		}
		info.Fragments = append(info.Fragments, fragment)
	}
	for _, gap := range record.Gaps {
		info.Gaps = append(info.Gaps, Gap{Member(protocol.MemberOf(gap.Member)), gap.FirstEntry, gap.EndEntry})
	}
	return info
}

// readRecord returns a ledger's latest record and its version, and fails if the record is malformed. If ctx
// carries a Ref for this id (see ledgerref.Ref.Pin), a record with another identity counts as not found.
func (c *Client) readRecord(ctx context.Context, id uint64) (*recordsv1.Ledger, int64, error) {
	record := &recordsv1.Ledger{}
	version, err := cluster.GetLatest(ctx, c.store, cluster.Ledgers.Path(id), record)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, 0, fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("ledger %d: %w", id, err)
	}
	if record.Id != id || !protocol.IsWellFormed(record) {
		return nil, 0, fmt.Errorf("%w: the metadata of ledger %d is malformed", ErrCorrupt, id)
	}
	if wanted, pinned := ledgerref.Pinned(ctx, id); pinned && wanted != ledgerref.Of(record) {
		return nil, 0, fmt.Errorf("%w: %d; %w", ErrNotFound, id, ErrIDReused)
	}
	return record, version, nil
}

// readJournalled is readRecord that also waits until the journal has the state that it read, even if that
// state is "no record". Use it before confirming entries or freeing data because of the result. The client
// that made the latest change may have died before journalling it, and a restore of the metadata would then
// undo the change.
func (c *Client) readJournalled(ctx context.Context, id uint64) (*recordsv1.Ledger, int64, error) {
	reads := cluster.BeginReads(ctx, c.store)
	record, version, err := c.readRecord(ctx, id)
	if err == nil || errors.Is(err, ErrNotFound) {
		if err := reads.AwaitJournal(ctx); err != nil {
			return nil, 0, fmt.Errorf("ledger %d: %w", id, err)
		}
	}
	return record, version, err
}
