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

// HaltPath has a node from the moment that anyone notices a rollback until a restore has mended it.
const HaltPath = cluster.IdentityPath + "/halt"

// ErrHalted means that the metadata is lost or out of date, and that only a restore helps.
var ErrHalted = errors.New("the cluster is halted")

// HaltError says why. It matches ErrHalted, and metadata.ErrUnavailable since a restore ends it.
type HaltError struct{ Reason string }

func (e *HaltError) Error() string {
	return e.Reason + "; nothing is served or deleted until `ledgerctl metadata restore` has mended it"
}

func (e *HaltError) Unwrap() []error { return []error{ErrHalted, metadata.ErrUnavailable} }

// Description is what a bookie says of its part of the journal.
type Description = bookiev1.DescribeJournalResponse

// State is the cluster's record at one version.
type State struct {
	*recordsv1.Cluster
	version int64
}

// ReadState returns the latest. It fails with a HaltError unless the store holds that cluster.
func ReadState(ctx context.Context, store metadata.Store, clusterID string) (State, error) {
	state := State{Cluster: &recordsv1.Cluster{}}
	var err error
	state.version, err = cluster.GetLatest(ctx, store, cluster.IdentityPath, state.Cluster)
	switch {
	case errors.Is(err, metadata.ErrNotFound):
		err = &HaltError{"this cluster's metadata is gone from the metadata store"}
	case err == nil && state.Id != clusterID:
		err = &HaltError{fmt.Sprintf("this cluster's metadata is gone, and the metadata store holds cluster %s in its place", state.Id)}
	}
	return state, err
}

// Unchanged fails a transaction if the cluster's record has changed.
func (s State) Unchanged() metadata.Op { return metadata.Check(cluster.IdentityPath, s.version) }

// Compare fails with a HaltError if the metadata lacks something that a bookie has seen, and otherwise
// returns the journal's position. Ask the bookies first: the metadata may move on, but must not be behind them.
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
	last, entry := markers[len(markers)-1], &recordsv1.JournalEntry{}
	_, err = cluster.Get(ctx, store, last.path(), entry)
	return last.Position, time.UnixMilli(entry.UnixMs), err
}

// rollbackSign is empty unless a description shows that the metadata was once further on. It does no I/O.
func (s State) rollbackSign(markers []marker, description *Description) string {
	held := marker{Position: PositionOf(description.Latest), token: description.Token}
	var last Position
	if len(markers) > 0 {
		last = markers[len(markers)-1].Position
	}
	rival := slices.IndexFunc(markers, func(m marker) bool { return m.Position == held.Position })
	// Markers are deleted oldest first, so a generation that has any has its last.
	isOfGeneration := func(m marker) bool { return m.Generation == held.Generation }
	reachesHeld := func(m marker) bool { return isOfGeneration(m) && m.Index >= held.Index }
	switch {
	case description.Era > s.Era:
		return "it is from before a restore"
	case description.Era == s.Era && description.Format > s.FormatVersion:
		return fmt.Sprintf("it is from before the cluster moved to format %d", description.Format)
	// A restore begins a generation above all earlier ones, and has settled what they held.
	case held.Generation < s.Era:
		return ""
	case last.Before(held.Position):
		return fmt.Sprintf("it ends at change %v, and change %v has been made", last, held.Position)
	// A commit that was on its way during the rollback ends the generation early, and so hides that changes are missing.
	case slices.ContainsFunc(markers, isOfGeneration) && !slices.ContainsFunc(markers, reachesHeld):
		return fmt.Sprintf("its generation %d ends before change %v, which has been made", held.Generation, held.Position)
	// A commit that was on its way during the rollback takes the position of a change that was lost.
	case rival >= 0 && held.token != 0 && markers[rival].token != held.token:
		return fmt.Sprintf("its change %v is not the one that was made first", held.Position)
	}
	return ""
}

// CheckOrHalt returns the state and the position of metadata that is fit to work with, as far as descriptions can
// tell. Otherwise it fails with a HaltError. If it finds a rollback it halts every other server too.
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
		// If this fails, the next server to compare finds the same.
		_ = state.Halt(ctx, store, found.Reason)
	}
	return state, position, err
}

// Halt stops every server. It fails if the cluster's record has changed, since a restore may have finished meanwhile.
func (s State) Halt(ctx context.Context, store metadata.Store, reason string) error {
	_, err := store.Commit(ctx, s.Unchanged(), CreateHalt(reason))
	if errors.Is(err, metadata.ErrExists) {
		return nil
	}
	return err
}

// CreateHalt is the operation that stops every server.
func CreateHalt(reason string) metadata.Op {
	return metadata.Create(HaltPath, cluster.Encode(&recordsv1.Halt{FormatVersion: cluster.Format2, Reason: reason}))
}

// withMarker adds to ops what puts them in the journal. Before the journal has begun, it adds what
// fails them once it has.
func (s State) withMarker(ops []metadata.Op) []metadata.Op {
	ops = slices.Clip(ops)
	if s.Journal != nil {
		ops = append(ops, createMarker(s.Journal.Generation, newEntry(ops)))
	}
	return append(ops, s.Unchanged())
}

// isOvertaken reports whether a commit was refused for what withMarker had added to so many operations.
func isOvertaken(err error, ops int) bool {
	refused, ok := errors.AsType[*metadata.OpError](err)
	return ok && refused.Index >= ops
}

// CommitUnacknowledged puts a transaction in the journal, and does not wait for the bookies. It is for a bookie that
// joins, which may be the first to start. Whoever builds on the transaction copies it to the bookies first.
func CommitUnacknowledged(ctx context.Context, store metadata.Store, clusterID string, ops ...metadata.Op) error {
	for range overtakenAttempts {
		state, err := ReadState(ctx, store, clusterID)
		if err != nil {
			return err
		}
		if _, err = store.Commit(ctx, state.withMarker(ops)...); !isOvertaken(err, len(ops)) {
			return err
		}
	}
	return errOvertaken
}

const overtakenAttempts = 4

var errOvertaken = fmt.Errorf("%w: the journal keeps moving to new generations; try again", metadata.ErrUnavailable)
