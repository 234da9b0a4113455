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

// CommitHook stands in for a commit, which it makes by calling apply.
type CommitHook func(ops []metadata.Op, apply func() error) error

// Store is one client's view of a real metadata store, with faults.
type Store struct {
	metadata.Store
	// Down fails reads and commits as an outage would.
	Down atomic.Bool
	// Calls counts them.
	Calls atomic.Int64
	// BeforeGet, if set, is called before each Get.
	BeforeGet func(path string)

	// boardReads counts the reads of the summonses.
	boardReads atomic.Int64

	mu    sync.Mutex
	hook  CommitHook
	stale map[string]*metadata.Node
	// die ends the work that a crash would, which spares the wait for its retries.
	die func()
}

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

// awaitClients waits until so many ledger clients have made their first background
// call, whose Sync would otherwise end a Lag or a Hide at some random time.
func (s *Store) awaitClients(t testing.TB, reads int64) {
	harness.Await(t, "the ledger clients are idle", func() bool { return s.boardReads.Load() >= reads })
}

// SetHook replaces the hook. Nil removes it.
func (s *Store) SetHook(hook CommitHook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// Once has fault stand in for the next commit with an op of this kind below prefix.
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

// LoseReply is a fault: the commit is made, and the caller not told.
func LoseReply(apply func() error) error {
	_ = apply()
	return metadata.ErrOutcomeUnknown
}

// LoseRequest is a fault: the commit is not made, and the caller not told.
func LoseRequest(func() error) error { return metadata.ErrOutcomeUnknown }

// FaultAt has fault stand in for the step'th commit from now, counted from 1.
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

// Faults is every way in which a commit can go wrong. After a crash the store stays down.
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

// Heal removes every fault.
func (s *Store) Heal() {
	s.SetHook(nil)
	s.Down.Store(false)
}

// Lag freezes what Get returns for path until the next Sync, as a ZooKeeper follower may.
func (s *Store) Lag(ctx context.Context, path string) error {
	node, err := s.Store.Get(ctx, path)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = map[string]*metadata.Node{path: &node}
	return err
}

// Hide has Get miss path until the next Sync, as a follower that has yet to hear of it would.
func (s *Store) Hide(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = map[string]*metadata.Node{path: nil}
}

func (s *Store) reach() error {
	if s.Calls.Add(1); s.Down.Load() {
		return metadata.ErrUnavailable
	}
	return nil
}

// Get implements metadata.Store.
func (s *Store) Get(ctx context.Context, path string) (metadata.Node, error) {
	if err := s.reach(); err != nil {
		return metadata.Node{}, err
	}
	if path == rollover.Board(s).Path {
		s.boardReads.Add(1)
	}
	if s.BeforeGet != nil {
		s.BeforeGet(path)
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
