// Package embedded implements metadata.Store for a standalone server, which has no ZooKeeper. The tree is kept
// in a local Pebble store that one process opens, and every commit is synced. embedded.go opens the store and
// serves reads and watches, commit.go applies transactions, and tree.go defines the keys and values.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/validate"
)

type store struct {
	// locked is a mutex that a caller can stop waiting for: a send locks it, and a receive unlocks it. Every
	// call takes it, and it guards the fields from dir on. A commit holds it until the commit is synced, so no
	// read sees a change that a crash could undo.
	locked    chan struct{}
	closeOnce sync.Once
	closed    chan struct{}

	dir *pebbledir.Dir
	// commit counts the commits that have written to disk. It is stored with each of them and copied to the
	// commit mark, so that Open can tell if any are lost.
	commit uint64
	// session is the id of the current session, and sessionEnd is closed when that session ends.
	session    int64
	sessionEnd chan struct{}
	// ephemerals holds the ephemeral nodes by nodeKey. They are never stored, and so vanish with the process.
	ephemerals map[string]node
	watches    map[watchKey]chan struct{}
}

type watchKey struct {
	path     string
	children bool
}

// ErrDamaged means that the store has lost commits, or may have.
var ErrDamaged = errors.New("the store is damaged")

var errNoMark = fmt.Errorf("%w: its file %s is missing or damaged, so it cannot be told whether commits are lost",
	ErrDamaged, pebbledir.CommitMarkName)

// Open opens the store in dir, creating it if need be.
func Open(dir string) (metadata.Store, error) {
	return open(dir, vfs.Default)
}

func open(path string, files vfs.FS) (metadata.Store, error) {
	// Refuse a store without a commit mark before Pebble opens it. Opening discards whatever follows damage in
	// the write-ahead log, and the refused directory should stay as it is.
	_, storeErr := files.Stat(files.PathJoin(path, pebbledir.StoreName))
	markFile, markErr := files.Stat(files.PathJoin(path, pebbledir.CommitMarkName))
	if storeErr == nil && errors.Is(markErr, fs.ErrNotExist) {
		return nil, fmt.Errorf("metadata in %s is unusable: %w", path, errNoMark)
	}
	neverMarked := markErr != nil || markFile.Size() == 0

	dir, err := pebbledir.Open(path, &pebble.Options{FS: files}, slog.Default())
	if errors.Is(err, pebbledir.ErrDamaged) || pebble.IsCorruptionError(err) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}

	commit, err := readCommit(dir.DB)
	if err == nil {
		err = checkCommitMark(dir.CommitMark, commit, neverMarked)
	}
	if err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("metadata in %s is unusable: %w", path, err)
	}
	return &store{
		locked:     make(chan struct{}, 1),
		closed:     make(chan struct{}),
		dir:        dir,
		commit:     commit,
		session:    1,
		sessionEnd: make(chan struct{}),
		ephemerals: map[string]node{},
		watches:    map[watchKey]chan struct{}{},
	}, nil
}

// checkCommitMark refuses a store that is behind its commit mark, or has none. Pebble treats damage in its
// write-ahead log as the end of that log, so the commit mark is the only evidence of lost commits. A new
// store, which has no commits and whose commit mark was never written, gets its first one here.
func checkCommitMark(mark *pebbledir.CommitMark, commit uint64, neverMarked bool) error {
	found := mark.Found
	switch {
	case found == nil && commit == 0 && neverMarked:
		return errors.Join(mark.Set(pebbledir.Position{}), mark.Sync())
	case found == nil:
		return errNoMark
	case found.Commit > commit:
		return fmt.Errorf("%w: it holds %d of %d commits", ErrDamaged, commit, found.Commit)
	}
	return nil
}

// lock takes s.locked, unless ctx ends or the store is closed first.
func (s *store) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.locked <- struct{}{}:
		return nil
	case <-s.closed:
		return metadata.ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", metadata.ErrUnavailable, ctx.Err())
	}
}

func (s *store) unlock() { <-s.locked }

// withLock runs call while it holds the store's lock. invalid is the result of validating the call's path: if
// that is not nil, withLock returns it and does not run call.
func withLock[T any](ctx context.Context, s *store, invalid error, call func() (T, error)) (T, error) {
	var zero T
	if invalid != nil {
		return zero, invalid
	}
	if err := s.lock(ctx); err != nil {
		return zero, err
	}
	defer s.unlock()
	return call()
}

func (s *store) committed() tree { return tree{disk: s.dir.DB, ephemerals: s.ephemerals} }

func (s *store) Get(ctx context.Context, path string) (metadata.Node, error) {
	return withLock(ctx, s, validate.Path(path), func() (metadata.Node, error) {
		found, err := s.committed().get(path)
		return found.Node, withPath(path, err)
	})
}

func (s *store) Children(ctx context.Context, path string) ([]string, error) {
	return withLock(ctx, s, validate.Parent(path), func() ([]string, error) {
		if _, err := s.committed().get(path); err != nil {
			return nil, withPath(path, err)
		}
		return s.committed().children(path)
	})
}

func withPath(path string, err error) error {
	if err == nil {
		return nil
	}
	return &metadata.OpError{Path: path, Err: err}
}

// Sync has nothing to wait for: reads are never stale.
func (s *store) Sync(ctx context.Context) error {
	_, err := s.Session(ctx)
	return err
}

func (s *store) Watch(ctx context.Context, path string) (<-chan struct{}, error) {
	return withLock(ctx, s, validate.Path(path), func() (<-chan struct{}, error) {
		return s.watch(watchKey{path: path}), nil
	})
}

func (s *store) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	return withLock(ctx, s, validate.Path(path), func() (<-chan struct{}, error) {
		if _, err := s.committed().get(path); err != nil {
			return nil, withPath(path, err)
		}
		return s.watch(watchKey{path: path, children: true}), nil
	})
}

func (s *store) watch(key watchKey) <-chan struct{} {
	if s.watches[key] == nil {
		s.watches[key] = make(chan struct{})
	}
	return s.watches[key]
}

func (s *store) fire(key watchKey) {
	if fired := s.watches[key]; fired != nil {
		close(fired)
		delete(s.watches, key)
	}
}

func (s *store) Session(ctx context.Context) (metadata.Session, error) {
	return withLock(ctx, s, nil, func() (metadata.Session, error) {
		return metadata.Session{ID: s.session, Done: s.sessionEnd}, nil
	})
}

func (s *store) endSession() {
	close(s.sessionEnd)
	s.session++
	s.sessionEnd = make(chan struct{})
	clear(s.ephemerals)
	for key := range s.watches {
		s.fire(key)
	}
}

func (s *store) Close() error {
	var err error
	s.closeOnce.Do(func() {
		s.locked <- struct{}{} // never unlocked, so that no later call reaches the closed store
		close(s.closed)
		s.endSession()
		err = s.dir.Close()
	})
	return err
}
