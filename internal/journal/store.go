package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/metadata"
)

// Config connects a Store.
type Config struct {
	Metadata metadata.Store
	// ClusterID and Era are those of the metadata that the caller works with. A restore ends the era, and with it the Store.
	ClusterID string
	Era       uint64
	Bookies   Bookies
	// Own, if set, describes the bookie of this server, which need not be a member.
	Own func() *Description
}

// Store is a metadata.Store that never goes back in time. It reads journalled records only from metadata that it has
// compared with the bookies since it last connected, and a commit returns only once the bookies hold it.
// All other nodes pass through. It is safe for concurrent use.
type Store struct {
	metadata.Store
	config Config

	// state may be out of date, which a commit's check then shows.
	state atomic.Pointer[State]
	// checked is closed when the latest check no longer holds: at a reconnection, or when someone halts the cluster.
	checked  atomic.Pointer[<-chan struct{}]
	checking turn

	flushing turn
	// stalled is set from a failure to reach the bookies until the next success.
	stalled atomic.Bool

	// ctx ends when the Store has halted or is closed, and has the reason as its cause.
	ctx   context.Context
	end   context.CancelCauseFunc
	calls sync.WaitGroup

	mu sync.Mutex
	// unstored is the first position that is not known to be on an ack quorum. Only the holder of flushing changes it.
	unstored Position
	// committed has this Store's transactions whose callers wait, which spares reading their markers.
	committed map[Position][]byte
	// seen is the latest transaction that the metadata has shown.
	seen marker
	// unanswered counts the calls on their way to each bookie.
	unanswered map[string]int
}

// NewStore does no I/O.
func NewStore(config Config) *Store {
	s := &Store{
		Store: config.Metadata, config: config, checking: newTurn(), flushing: newTurn(),
		committed: map[Position][]byte{}, unanswered: map[string]int{},
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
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

// readChecked drops an answer that may have come over a new connection, from metadata that was not checked.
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

// Commit implements metadata.Store. A transaction that is refused, changes nothing or is empty waits for
// the journal too: its caller may take what it has learnt, such as that a record is gone, for an outcome.
func (s *Store) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	isJournalled := func(op metadata.Op) bool { return IsJournalled(op.Path) }
	if len(ops) > 0 && !slices.ContainsFunc(ops, isJournalled) {
		return s.Store.Commit(ctx, ops...)
	}
	checked, err := s.Checked(ctx)
	if err != nil {
		return nil, err
	}
	var results []metadata.Result
	if slices.ContainsFunc(ops, func(op metadata.Op) bool { return op.Kind != metadata.OpCheck && isJournalled(op) }) {
		results, err = s.change(ctx, checked, ops)
	} else {
		results, err = s.commitChecks(ctx, ops)
	}
	// A rollback meanwhile may have undone a change that had not reached the bookies, and left no sign.
	if (err == nil || isRefusal(err)) && isClosed(checked) {
		return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, errReconnected)
	}
	return results, err
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*metadata.OpError](err)
	return refused
}

// commitChecks commits a transaction that changes no journalled record.
func (s *Store) commitChecks(ctx context.Context, ops []metadata.Op) (results []metadata.Result, err error) {
	if len(ops) > 0 {
		results, err = s.Store.Commit(ctx, ops...)
	}
	return results, s.afterJournal(ctx, err)
}

// afterJournal returns the verdict on a transaction once the bookies hold all that led to it.
func (s *Store) afterJournal(ctx context.Context, verdict error) error {
	if verdict != nil && !isRefusal(verdict) {
		return verdict
	}
	if err := s.flushAll(ctx); err != nil {
		return fmt.Errorf("%w: %w", metadata.ErrUnavailable, err)
	}
	return verdict
}

// change commits a transaction with its marker.
func (s *Store) change(ctx context.Context, checked <-chan struct{}, ops []metadata.Op) ([]metadata.Result, error) {
	// Markers must not pile up while the bookies are away.
	if s.stalled.Load() {
		if err := s.afterJournal(ctx, nil); err != nil {
			return nil, err
		}
	}
	state := *s.state.Load()
	for range overtakenAttempts {
		marked := state.withMarker(ops)
		results, err := s.Store.Commit(ctx, marked...)
		switch {
		case isOvertaken(err, len(ops)):
			if state, err = s.reload(ctx); err != nil {
				return nil, err
			}
			continue
		case err != nil && isMissingParent(err, ops):
			return nil, err
		case err != nil:
			return nil, s.afterJournal(ctx, err)
		// What this Store saw before may have been undone, so the change cannot be linked to it. Whoever lists the markers next stores it.
		case isClosed(checked):
			return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, errReconnected)
		case state.Journal != nil:
			own := markerOf(state.Journal.Generation, results[len(ops)])
			if err := s.flushOwn(ctx, own, marked[len(ops)].Data); err != nil {
				return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
			}
		}
		return results[:min(len(ops), len(results))], nil
	}
	return nil, errOvertaken
}

// isMissingParent reports whether a refusal tells only of a directory, which the journal does not keep.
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
