package inproc

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/daybook-storage/daybook/internal/cluster/rollover"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

// CommitHook is called in place of a commit, and its result is the commit's. The commit reaches the store
// only if the hook calls apply. A commit without operations bypasses the hook.
type CommitHook func(ops []metadata.Op, apply func() error) error

// Store wraps a real metadata store for one client, so that a test can inject faults for that client alone.
type Store struct {
	metadata.Store
	// While Down is set, reads, syncs and commits fail with ErrUnavailable, as in an outage.
	Down atomic.Bool
	// The watches that are set while Deaf is set never fire, as if their notifications were held up.
	Deaf atomic.Bool
	// Calls counts the reads, syncs and commits.
	Calls atomic.Int64
	// beforeGet is atomic because the client's background work may be in Get while a test sets it.
	beforeGet atomic.Pointer[func(path string)]

	// rolloverReads counts the reads of the list of rollover requests. See awaitClients.
	rolloverReads atomic.Int64

	mu   sync.Mutex
	hook CommitHook
	// stale has what Get returns for a path until the next Sync. A nil node stands for ErrNotFound.
	stale map[string]*metadata.Node
	// die is called at a simulated crash. It cancels the client's work, so that the test need not wait for
	// the client to give up retrying.
	die func()
}

// BeforeGet has hook called before each later Get.
func (s *Store) BeforeGet(hook func(path string)) { s.beforeGet.Store(&hook) }

func (s *Store) onCrash(die func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.die = die
}

func (s *Store) crash() {
	s.Down.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.die != nil {
		s.die()
	}
}

// awaitClients waits until the list of rollover requests has been read this many times. Each new ledger
// client reads the list once in the background, after a Sync. If that Sync came later, it would end a test's
// Lag or Hide at a random moment.
func (s *Store) awaitClients(t testing.TB, reads int64) {
	harness.Await(t, "the ledger clients are idle", func() bool { return s.rolloverReads.Load() >= reads })
}

// SetHook replaces the hook. Nil removes it.
func (s *Store) SetHook(hook CommitHook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// Once runs fault in place of the next commit that has an operation of this kind on a path with prefix. fired
// is set when that happens. Once replaces the hook.
func (s *Store) Once(kind metadata.OpKind, prefix string, fault func(apply func() error) error) (fired *atomic.Bool) {
	fired = new(atomic.Bool)
	s.SetHook(func(ops []metadata.Op, apply func() error) error {
		matches := slices.ContainsFunc(ops, func(op metadata.Op) bool { return op.Kind == kind && strings.HasPrefix(op.Path, prefix) })
		if matches && fired.CompareAndSwap(false, true) {
			return fault(apply)
		}
		return apply()
	})
	return fired
}

// LoseReply is a fault in which the commit is applied, but the caller gets ErrOutcomeUnknown.
func LoseReply(apply func() error) error {
	_ = apply()
	return metadata.ErrOutcomeUnknown
}

// LoseRequest is a fault in which the commit is not applied, and the caller gets ErrOutcomeUnknown.
func LoseRequest(func() error) error { return metadata.ErrOutcomeUnknown }

// FaultAt runs fault in place of the step'th commit from now, counted from 1. fired is set when that happens.
// FaultAt replaces the hook.
func (s *Store) FaultAt(step int, fault func(apply func() error) error) (fired *atomic.Bool) {
	fired = new(atomic.Bool)
	var commits atomic.Int64
	s.SetHook(func(_ []metadata.Op, apply func() error) error {
		if commits.Add(1) != int64(step) {
			return apply()
		}
		fired.Store(true)
		return fault(apply)
	})
	return fired
}

// Faults returns, by name, every way in which a commit can go wrong. After one of the two crashes, the store
// stays down until Heal.
func (s *Store) Faults() map[string]func(apply func() error) error {
	crash := func(fault func(func() error) error) func(func() error) error {
		return func(apply func() error) error {
			defer s.crash()
			return fault(apply)
		}
	}
	return map[string]func(func() error) error{
		"LostReply": LoseReply, "LostRequest": LoseRequest, "CrashAfter": crash(LoseReply), "CrashBefore": crash(LoseRequest),
		"Refused": func(func() error) error { return metadata.ErrUnavailable },
	}
}

// Heal removes the hook, and ends an outage.
func (s *Store) Heal() {
	s.SetHook(nil)
	s.Down.Store(false)
}

// Lag makes Get keep returning the present content of path until the next Sync, as a lagging ZooKeeper
// follower may. Only one path is stale at a time: Lag and Hide each end any earlier Lag or Hide.
func (s *Store) Lag(ctx context.Context, path string) error {
	node, err := s.Store.Get(ctx, path)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = map[string]*metadata.Node{path: &node}
	return err
}

// Hide makes Get fail with ErrNotFound for path until the next Sync, as a ZooKeeper follower may that has not
// yet heard of the node's creation.
func (s *Store) Hide(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = map[string]*metadata.Node{path: nil}
}

// reach counts a call, and fails it if the store is down.
func (s *Store) reach() error {
	s.Calls.Add(1)
	if s.Down.Load() {
		return metadata.ErrUnavailable
	}
	return nil
}

// Get implements metadata.Store.
func (s *Store) Get(ctx context.Context, path string) (metadata.Node, error) {
	if err := s.reach(); err != nil {
		return metadata.Node{}, err
	}
	if path == rollover.Requests(s).Path {
		s.rolloverReads.Add(1)
	}
	if hook := s.beforeGet.Load(); hook != nil {
		(*hook)(path)
	}
	s.mu.Lock()
	node, stale := s.stale[path]
	s.mu.Unlock()
	if stale && node == nil {
		return metadata.Node{}, metadata.ErrNotFound
	} else if stale {
		return *node, nil
	}
	return s.Store.Get(ctx, path)
}

// Watch implements metadata.Store.
func (s *Store) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	if s.Deaf.Load() {
		return make(chan struct{}), nil
	}
	return s.Store.Watch(ctx, path)
}

// CountGets returns a counter of the later Gets of paths with any of these prefixes. It replaces the hook of BeforeGet.
func (s *Store) CountGets(prefixes ...string) *atomic.Int64 {
	gets := new(atomic.Int64)
	s.BeforeGet(func(path string) {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			gets.Add(1)
		}
	})
	return gets
}

// Children implements metadata.Store.
func (s *Store) Children(ctx context.Context, path string) ([]string, error) {
	if err := s.reach(); err != nil {
		return nil, err
	}
	return s.Store.Children(ctx, path)
}

// Sync implements metadata.Store.
func (s *Store) Sync(ctx context.Context) error {
	if err := s.reach(); err != nil {
		return err
	}
	s.mu.Lock()
	s.stale = nil
	s.mu.Unlock()
	return s.Store.Sync(ctx)
}

// Commit implements metadata.Store.
func (s *Store) Commit(ctx context.Context, ops ...metadata.Op) (results []metadata.Result, err error) {
	if err := s.reach(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	// An empty commit changes nothing. It only waits for the journal.
	if hook == nil || len(ops) == 0 {
		return s.Store.Commit(ctx, ops...)
	}
	err = hook(ops, func() (err error) {
		results, err = s.Store.Commit(ctx, ops...)
		return err
	})
	return results, err
}
