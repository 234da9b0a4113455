package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/metadata"
)

// Config has what NewStore needs.
type Config struct {
	// Metadata is the store to wrap.
	Metadata metadata.Store
	// ClusterID and Era identify the metadata that the caller works with. A restore begins a new era, after
	// which the Store fails with ErrRestored.
	ClusterID string
	Era       uint64
	Bookies   Bookies
	// Own, if set, describes the bookie in this process. Every check for a rollback uses that description
	// too, even if the bookie is not in the journal's ensemble.
	Own func() *Description
	// ConcurrentCommits is how many changes are committed side by side. Further ones are combined. The default is 4.
	ConcurrentCommits int
}

// Store is a metadata.Store that guards against rollbacks. It reads the records under checkedRoots only if it
// has compared the metadata with the bookies' journal since it last connected. Once the journal has begun, a
// commit on a journalled record succeeds only when a quorum of bookies holds it. Other calls go straight to the
// wrapped store; that includes reads of the bookies' records, which the comparison itself needs.
//
// A Store that finds a rollback halts: from then on, those reads and commits fail. It is safe for concurrent use.
type Store struct {
	metadata.Store
	config Config

	// state caches the cluster's record. It may be stale: each change checks the record's version in its
	// transaction, and reloads the record if that check fails.
	state atomic.Pointer[State]
	// checked is the channel of the latest successful check for a rollback. The channel is closed when that
	// check expires: at a reconnection, or when any server halts the cluster.
	checked atomic.Pointer[<-chan struct{}]
	commits *combiner
	// checking is held during a check for a rollback.
	checking workLock

	// flushing is held while transactions are copied to the bookies.
	flushing workLock
	// stalled is set while the latest attempt to copy transactions to the bookies has failed. New changes are
	// then not committed until the backlog is stored.
	stalled atomic.Bool

	// ctx ends when the Store has halted or is closed, and has the reason as its cause.
	ctx context.Context
	end context.CancelCauseFunc
	// calls tracks the goroutines that call bookies, so that Close can wait for them.
	calls sync.WaitGroup

	mu sync.Mutex
	// unstored is the first position that is not known to be stored, which means held by a quorum of bookies.
	// It changes only while flushing is held.
	unstored Position
	// committed has the encoded transactions that this Store has committed and whose callers still wait for
	// the bookies. They can be sent without reading their markers back.
	committed map[Position][]byte
	// seen is the latest marker that this Store has created or listed. Metadata that ends before it has been
	// rolled back. It also gives the next transaction its predecessor's token, if no other came between.
	seen marker
	// unanswered counts the calls in flight to each bookie, by bookie id.
	unanswered map[string]int
}

// NewStore returns a Store. It does no I/O: the first check for a rollback happens on first use.
func NewStore(config Config) *Store {
	s := &Store{
		Store: config.Metadata, config: config, checking: newWorkLock(), flushing: newWorkLock(),
		committed: map[Position][]byte{}, unanswered: map[string]int{},
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.commits = &combiner{life: s.ctx, commit: s.commitChecked, free: cmp.Or(config.ConcurrentCommits, 4)}
	return s
}

// Close ends the calls to bookies. It leaves the metadata store open, as others may share it.
func (s *Store) Close() error {
	s.mu.Lock()
	s.end(metadata.ErrClosed)
	s.mu.Unlock()
	s.calls.Wait()
	return nil
}

// Get implements metadata.Store.
func (s *Store) Get(ctx context.Context, path string) (metadata.Node, error) {
	return readChecked(ctx, s, path, s.Store.Get)
}

// Children implements metadata.Store.
func (s *Store) Children(ctx context.Context, path string) ([]string, error) {
	return readChecked(ctx, s, path, s.Store.Children)
}

var errReconnected = errors.New("the connection to the metadata store was lost meanwhile")

// readChecked calls read after a check for a rollback, if path needs one. If the check expires during the
// read, the answer may have come over a new connection from rolled-back metadata, so it checks and reads
// again.
func readChecked[T any](ctx context.Context, s *Store, path string, read func(context.Context, string) (T, error)) (T, error) {
	if !needsCheck(path) {
		return read(ctx, path)
	}
	const attempts = 3
	var none T
	for range attempts {
		checked, err := s.Checked(ctx)
		if err != nil {
			return none, err
		}
		if value, err := read(ctx, path); !isClosed(checked) {
			return value, err
		}
	}
	return none, fmt.Errorf("%w: %w", metadata.ErrUnavailable, errReconnected)
}

// Commit implements metadata.Store. A transaction that changes a journalled record is committed with a marker,
// and waits until the bookies hold it. One that only checks such records, or is refused (but see
// isMissingParent), still waits until the bookies hold all earlier changes: its caller may acknowledge what it
// has learnt, such as that a record is gone. A Commit with no operations does nothing but that wait.
func (s *Store) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	switch {
	case slices.ContainsFunc(ops, changesJournalled):
		return s.commits.do(ctx, ops)
	case len(ops) == 0 || slices.ContainsFunc(ops, func(op metadata.Op) bool { return IsJournalled(op.Path) }):
		return s.commitChecked(ctx, ops)
	}
	return s.Store.Commit(ctx, ops...)
}

func changesJournalled(op metadata.Op) bool {
	return op.Kind != metadata.OpCheck && IsJournalled(op.Path)
}

// commitChecked commits a transaction on journalled records, after a check for a rollback.
func (s *Store) commitChecked(ctx context.Context, ops []metadata.Op) ([]metadata.Result, error) {
	checked, err := s.Checked(ctx)
	if err != nil {
		return nil, err
	}

	var results []metadata.Result
	if slices.ContainsFunc(ops, changesJournalled) {
		results, err = s.commitChange(ctx, checked, ops)
	} else {
		results, err = s.commitChecks(ctx, ops)
	}
	// The check has expired, so the metadata may have been rolled back meanwhile. That could have undone a
	// change that had not reached the bookies, and no later check would notice.
	if (err == nil || isRefusal(err)) && isClosed(checked) {
		return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, errReconnected)
	}
	return results, err
}

// isRefusal reports whether the metadata store rejected a transaction because one of its operations failed.
func isRefusal(err error) bool {
	_, refused := errors.AsType[*metadata.OpError](err)
	return refused
}

// commitChecks commits a transaction that changes no journalled record.
func (s *Store) commitChecks(ctx context.Context, ops []metadata.Op) (results []metadata.Result, err error) {
	if len(ops) > 0 {
		results, err = s.Store.Commit(ctx, ops...)
	}
	return results, s.awaitJournal(ctx, err)
}

// awaitJournal waits until the bookies hold every change that a transaction may have seen, and then returns
// outcome, the transaction's own result. An outcome other than success or a refusal says nothing about the
// metadata, and is returned at once.
func (s *Store) awaitJournal(ctx context.Context, outcome error) error {
	if outcome != nil && !isRefusal(outcome) {
		return outcome
	}
	if err := s.flushAll(ctx); err != nil {
		return fmt.Errorf("%w: %w", metadata.ErrUnavailable, err)
	}
	return outcome
}

// commitChange commits a transaction together with its marker, and waits until the bookies hold it. checked
// is closed when the caller's check for a rollback expires. If that happens during the commit, the result is
// ErrOutcomeUnknown.
func (s *Store) commitChange(ctx context.Context, checked <-chan struct{}, ops []metadata.Op) ([]metadata.Result, error) {
	// After a failed flush, commit nothing more until the backlog is stored. Otherwise markers would pile up
	// for as long as the bookies are away.
	if s.stalled.Load() {
		if err := s.awaitJournal(ctx, nil); err != nil {
			return nil, err
		}
	}

	state := *s.state.Load()
	for range stateAttempts {
		marked := state.withMarker(ops)
		results, err := s.Store.Commit(ctx, marked...)
		switch {
		case isStaleState(err, len(ops)):
			state, err = s.reload(ctx)
			if err != nil {
				return nil, err
			}
			continue
		case err != nil && isMissingParent(err, ops):
			return nil, err
		case err != nil:
			return nil, s.awaitJournal(ctx, err)
		case isClosed(checked):
			// The rollback check expired during the commit. flushOwn is skipped, because it would link this
			// change to the transaction in s.seen, which a rollback may have undone.
			// The next client to list the markers copies this change to the bookies.
			return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, errReconnected)
		case state.Journal != nil:
			own := markerOf(state.Journal.Generation, results[len(ops)])
			if err := s.flushOwn(ctx, own, marked[len(ops)].Data); err != nil {
				return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
			}
		}
		return results[:min(len(ops), len(results))], nil
	}
	return nil, errStateKeepsChanging
}

// isMissingParent reports whether a create was refused because its parent directory is missing. Directories
// are not journalled, so such a refusal need not wait for the bookies.
func isMissingParent(err error, ops []metadata.Op) bool {
	refused, ok := errors.AsType[*metadata.OpError](err)
	return ok && errors.Is(err, metadata.ErrNotFound) && ops[refused.Index].Kind == metadata.OpCreate
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
