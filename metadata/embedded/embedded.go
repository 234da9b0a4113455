// Package embedded is the metadata store of a standalone server: one process,
// one local Pebble store, every commit synced.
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
	// turn admits one call at a time. A commit keeps it until it is synced, so
	// no read sees what a crash could undo.
	turn      chan struct{}
	closeOnce sync.Once
	closed    chan struct{}

	dir        *pebbledir.Dir
	commit     uint64
	session    int64
	sessionEnd chan struct{}
	// Ephemeral nodes live only here, by key, and so die with the process.
	ephemerals map[string]node
	watches    map[watchKey]chan struct{}
}

type watchKey struct {
	path     string
	children bool
}

// ErrDamaged refuses a store that has lost commits, or may have.
var ErrDamaged = errors.New("the store is damaged")

var errNoMark = fmt.Errorf("%w: its file %s is missing or damaged, so it cannot be told whether commits are lost", ErrDamaged, pebbledir.MarkName)

// Open opens the store in dir, creating it if need be.
func Open(dir string) (metadata.Store, error) {
	return open(dir, vfs.Default)
}

func open(path string, files vfs.FS) (metadata.Store, error) {
	// This comes before Pebble opens the store, which discards whatever follows damage in its log.
	_, noStore := files.Stat(files.PathJoin(path, pebbledir.StoreName))
	markFile, noMark := files.Stat(files.PathJoin(path, pebbledir.MarkName))
	if noStore == nil && errors.Is(noMark, fs.ErrNotExist) {
		return nil, fmt.Errorf("metadata in %s is unusable: %w", path, errNoMark)
	}
	neverMarked := noMark != nil || markFile.Size() == 0
	dir, err := pebbledir.Open(path, &pebble.Options{FS: files}, slog.Default())
	if errors.Is(err, pebbledir.ErrDamaged) || pebble.IsCorruptionError(err) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}
	commit, err := readCommit(dir.DB)
	if err == nil {
		err = checkMark(dir.Mark, commit, neverMarked)
	}
	if err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("metadata in %s is unusable: %w", path, err)
	}
	return &store{
		turn: make(chan struct{}, 1), closed: make(chan struct{}), dir: dir, commit: commit,
		session: 1, sessionEnd: make(chan struct{}),
		ephemerals: map[string]node{}, watches: map[watchKey]chan struct{}{},
	}, nil
}

// checkMark compares the store with the only evidence of what it once held. Pebble takes damage in its log for the log's end.
func checkMark(mark *pebbledir.Mark, commit uint64, neverMarked bool) error {
	switch found := mark.Found; {
	case found == nil && commit == 0 && neverMarked:
		return errors.Join(mark.Set(pebbledir.Position{}), mark.Sync())
	case found == nil:
		return errNoMark
	case found.Commit > commit:
		return fmt.Errorf("%w: it holds %d of %d commits", ErrDamaged, commit, found.Commit)
	}
	return nil
}

func (s *store) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-s.closed:
		return metadata.ErrClosed
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", metadata.ErrUnavailable, ctx.Err())
	}
}

func (s *store) leave() { <-s.turn }

// inTurn runs a call whose path passed validation with the result invalid.
func inTurn[T any](ctx context.Context, s *store, invalid error, call func() (T, error)) (T, error) {
	var zero T
	if invalid != nil {
		return zero, invalid
	}
	if err := s.enter(ctx); err != nil {
		return zero, err
	}
	defer s.leave()
	return call()
}

func (s *store) committed() tree { return tree{disk: s.dir.DB, ephemerals: s.ephemerals} }

func (s *store) Get(ctx context.Context, path string) (metadata.Node, error) {
	return inTurn(ctx, s, validate.Path(path), func() (metadata.Node, error) {
		found, err := s.committed().get(path)
		return found.Node, at(path, err)
	})
}

func (s *store) Children(ctx context.Context, path string) ([]string, error) {
	return inTurn(ctx, s, validate.Parent(path), func() ([]string, error) {
		if _, err := s.committed().get(path); err != nil {
			return nil, at(path, err)
		}
		return s.committed().children(path)
	})
}

func at(path string, err error) error {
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
	return inTurn(ctx, s, validate.Path(path), func() (<-chan struct{}, error) {
		return s.watch(watchKey{path: path}), nil
	})
}

func (s *store) WatchChildren(ctx context.Context, path string) (<-chan struct{}, error) {
	return inTurn(ctx, s, validate.Path(path), func() (<-chan struct{}, error) {
		if _, err := s.committed().get(path); err != nil {
			return nil, at(path, err)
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
	return inTurn(ctx, s, nil, func() (metadata.Session, error) {
		return metadata.Session{ID: s.session, Done: s.sessionEnd}, nil
	})
}

func (s *store) endSession() {
	close(s.sessionEnd)
	s.session, s.sessionEnd = s.session+1, make(chan struct{})
	clear(s.ephemerals)
	for key := range s.watches {
		s.fire(key)
	}
}

func (s *store) Close() error {
	var err error
	s.closeOnce.Do(func() {
		s.turn <- struct{}{} // kept for good
		close(s.closed)
		s.endSession()
		err = s.dir.Close()
	})
	return err
}
