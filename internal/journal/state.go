package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// HaltPath is the node that halts every server. Whoever notices a rollback creates it, and a restore deletes
// it.
const HaltPath = cluster.RecordPath + "/halt"

// ErrHalted means that the metadata is lost or out of date, and that only a restore helps.
var ErrHalted = errors.New("the cluster is halted")

// HaltError gives the reason for a halt. It matches ErrHalted. It also matches metadata.ErrUnavailable,
// because the same call can succeed after a restore.
type HaltError struct{ Reason string }

func (e *HaltError) Error() string {
	return e.Reason + "; nothing is served or deleted until `ledgerctl metadata restore` has mended it"
}

func (e *HaltError) Unwrap() []error { return []error{ErrHalted, metadata.ErrUnavailable} }

// Description is a bookie's report on its copy of the journal, above all the latest position that it knows
// of.
type Description = bookiev1.DescribeJournalResponse

// State is the cluster's record at one version.
type State struct {
	*recordsv1.Cluster
	version int64
}

// ReadState returns the latest version of the cluster's record. It fails with a HaltError if the store holds
// no cluster, or one with another id.
func ReadState(ctx context.Context, store metadata.Store, clusterID string) (State, error) {
	state := State{Cluster: &recordsv1.Cluster{}}
	var err error
	state.version, err = cluster.GetLatest(ctx, store, cluster.RecordPath, state.Cluster)
	switch {
	case errors.Is(err, metadata.ErrNotFound):
		err = &HaltError{"this cluster's metadata is gone from the metadata store"}
	case err == nil && state.Id != clusterID:
		err = &HaltError{fmt.Sprintf("this cluster's metadata is gone, and the metadata store holds cluster %s in its place", state.Id)}
	}
	return state, err
}

// checkUnchanged returns an operation that fails its transaction if the cluster's record has changed since s
// was read.
func (s State) checkUnchanged() metadata.Op { return metadata.Check(cluster.RecordPath, s.version) }

// Compare fails with a HaltError if the metadata lacks a change that a bookie has seen. Otherwise it returns
// the position of the metadata's latest transaction. The descriptions must be fetched before s is read: a
// later description could show a change made in between, which would look like a rollback.
func (s State) Compare(ctx context.Context, store metadata.Store, descriptions ...*Description) (Position, error) {
	markers, err := listMarkers(ctx, store, s.Era)
	if err != nil {
		return Position{}, err
	}
	for _, description := range descriptions {
		if sign := s.rollbackSign(markers, description); sign != "" {
			return Position{}, &HaltError{"the metadata has gone back in time, as when an older copy of it is put back: " + sign}
		}
	}
	if len(markers) == 0 {
		return Position{}, nil
	}
	return markers[len(markers)-1].Position, nil
}

// LastChange returns the position of the store's latest transaction, and when that was made. Both are zero without a journal.
func (s State) LastChange(ctx context.Context, store metadata.Store) (Position, time.Time, error) {
	markers, err := listMarkers(ctx, store, s.Era)
	if err != nil || len(markers) == 0 {
		return Position{}, time.Time{}, err
	}
	last := markers[len(markers)-1]
	entry := &recordsv1.JournalEntry{}
	_, err = cluster.Get(ctx, store, last.path(), entry)
	return last.Position, time.UnixMilli(entry.UnixMs), err
}

// rollbackSign returns, in words, the evidence that a bookie has seen newer metadata than s and markers. It
// returns "" if there is none. It does no I/O.
func (s State) rollbackSign(markers []marker, description *Description) string {
	held := marker{Position: PositionOf(description.Latest), token: description.Token}
	var last Position
	if len(markers) > 0 {
		last = markers[len(markers)-1].Position
	}
	atHeld := slices.IndexFunc(markers, func(m marker) bool { return m.Position == held.Position })
	isOfGeneration := func(m marker) bool { return m.Generation == held.Generation }
	reachesHeld := func(m marker) bool { return isOfGeneration(m) && m.Index >= held.Index }

	switch {
	case description.Era > s.Era:
		return "it is from before a restore"
	case description.Era == s.Era && description.Format > s.FormatVersion:
		return fmt.Sprintf("it is from before the cluster moved to format %d", description.Format)
	case held.Generation < s.Era:
		// The bookie's position is from before the latest restore, which has superseded all earlier
		// generations.
		return ""
	case last.Before(held.Position):
		return fmt.Sprintf("it ends at change %v, and change %v has been made", last, held.Position)
	case slices.ContainsFunc(markers, isOfGeneration) && !slices.ContainsFunc(markers, reachesHeld):
		// A commit that was in flight during the rollback has begun a new generation, so the metadata seems
		// to be ahead. But markers are deleted oldest first, so a generation that has any still has its last,
		// and this generation's last is before the bookie's position.
		return fmt.Sprintf("its generation %d ends before change %v, which has been made", held.Generation, held.Position)
	case atHeld >= 0 && held.token != 0 && markers[atHeld].token != held.token:
		// A commit that was in flight during the rollback has taken the position of a lost change.
		return fmt.Sprintf("its change %v is not the one that was made first", held.Position)
	}
	return ""
}

// CheckOrHalt returns the cluster's record and the position of the latest transaction. It fails with a
// HaltError if the cluster is gone or already halted, or if the descriptions show a rollback. On finding a
// rollback it also halts every other server.
func CheckOrHalt(ctx context.Context, store metadata.Store, clusterID string, descriptions ...*Description) (State, Position, error) {
	state, err := ReadState(ctx, store, clusterID)
	if err != nil {
		return state, Position{}, err
	}
	halt := &recordsv1.Halt{}
	if _, err := cluster.Get(ctx, store, HaltPath, halt); err == nil {
		return state, Position{}, &HaltError{halt.Reason}
	} else if !errors.Is(err, metadata.ErrNotFound) {
		return state, Position{}, err
	}
	position, err := state.Compare(ctx, store, descriptions...)
	if found, ok := errors.AsType[*HaltError](err); ok {
		// If this fails, the next server to compare finds the same rollback and halts the cluster.
		_ = state.haltCluster(ctx, store, found.Reason)
	}
	return state, position, err
}

// haltCluster creates HaltPath, unless it exists. It fails if the cluster's record has changed since s was
// read, because a restore may have finished meanwhile.
func (s State) haltCluster(ctx context.Context, store metadata.Store, reason string) error {
	_, err := store.Commit(ctx, s.checkUnchanged(), CreateHalt(reason))
	if errors.Is(err, metadata.ErrExists) {
		return nil
	}
	return err
}

// CreateHalt returns the operation that creates HaltPath, and so stops every server.
func CreateHalt(reason string) metadata.Op {
	return metadata.Create(HaltPath, cluster.Encode(&recordsv1.Halt{FormatVersion: cluster.Format2, Reason: reason}))
}

// withMarker appends to ops the creation of their marker, and a check that the cluster's record is unchanged.
// If the journal has not begun there is no marker, and the check makes the transaction fail once it has.
func (s State) withMarker(ops []metadata.Op) []metadata.Op {
	ops = slices.Clip(ops)
	if s.Journal != nil {
		ops = append(ops, createMarker(s.Journal.Generation, newEntry(ops)))
	}
	return append(ops, s.checkUnchanged())
}

// isStaleState reports whether a commit was refused for an operation that withMarker added, which means that
// the cluster's record has changed. ops is the number of the caller's own operations.
func isStaleState(err error, ops int) bool {
	refused, ok := errors.AsType[*metadata.OpError](err)
	return ok && refused.Index >= ops
}

// CommitUnacknowledged commits a transaction with its marker, but does not wait for the bookies to store it.
// A bookie uses it to update its own record, since it may be the first to start and have no quorum to wait
// for. Any client that later relies on the transaction copies it to the bookies first.
func CommitUnacknowledged(ctx context.Context, store metadata.Store, clusterID string, ops ...metadata.Op) error {
	for range stateAttempts {
		state, err := ReadState(ctx, store, clusterID)
		if err != nil {
			return err
		}
		_, err = store.Commit(ctx, state.withMarker(ops)...)
		if !isStaleState(err, len(ops)) {
			return err
		}
	}
	return errStateKeepsChanging
}

// stateAttempts is how many times an operation is tried while the cluster's record keeps changing under it.
const stateAttempts = 4

var errStateKeepsChanging = fmt.Errorf("%w: the journal keeps moving to new generations; try again", metadata.ErrUnavailable)
