package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"

	"github.com/cockroachdb/pebble/v2"

	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/validate"
)

func (s *store) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	if err := validate.Ops(ops); err != nil {
		return nil, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}

	batch := s.dir.DB.NewIndexedBatch()
	txn := &transaction{tree: tree{disk: batch, ephemerals: maps.Clone(s.ephemerals)}, batch: batch}
	results, err := txn.applyAll(ops, s.session)
	if err != nil {
		_ = batch.Close()
		s.unlock()
		return nil, err
	}

	// A sync cannot be interrupted. It runs in a goroutine that keeps the lock, so that Commit can return when
	// ctx ends.
	synced := make(chan error, 1)
	go func() {
		defer s.unlock()
		synced <- s.publish(txn)
	}()
	select {
	case err = <-synced:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
	}
	return results, nil
}

// publish syncs a transaction and the commit mark, makes its ephemeral nodes visible, and fires its watches.
// The caller holds the store's lock.
func (s *store) publish(txn *transaction) error {
	defer func() { _ = txn.batch.Close() }()
	var markErr error
	if !txn.batch.Empty() {
		if err := txn.batch.Set([]byte(commitKey), encodeCommit(s.commit+1), nil); err != nil {
			return err
		}
		if err := txn.batch.Commit(pebble.Sync); err != nil {
			return err
		}
		s.commit++
		markErr = errors.Join(s.dir.CommitMark.Set(pebbledir.Position{Commit: s.commit}), s.dir.CommitMark.Sync())
	}
	s.ephemerals = txn.ephemerals
	for _, key := range txn.changed {
		s.fire(key)
	}
	return markErr
}

// transaction is a private view of the tree, in which each operation sees the changes of the earlier ones.
type transaction struct {
	tree
	batch *pebble.Batch
	// changed lists the watches to fire after the commit.
	changed []watchKey
}

func (t *transaction) applyAll(ops []metadata.Op, session int64) ([]metadata.Result, error) {
	results := make([]metadata.Result, len(ops))
	for i, op := range ops {
		if op.Owner != 0 && op.Owner != session {
			return nil, metadata.ErrSessionExpired
		}
		result, err := t.apply(op)
		if err != nil {
			return nil, &metadata.OpError{Index: i, Path: op.Path, Err: err}
		}
		results[i] = result
	}
	return results, nil
}

func (t *transaction) apply(op metadata.Op) (metadata.Result, error) {
	if op.Kind == metadata.OpCreate {
		return t.create(op)
	}
	result := metadata.Result{Path: op.Path}
	found, err := t.get(op.Path)
	switch {
	case err != nil:
	case op.Version != metadata.AnyVersion && op.Version != found.Version:
		err = metadata.ErrConflict
	case op.Kind == metadata.OpSet:
		found.Data = bytes.Clone(op.Data)
		found.Version++
		result.Version = found.Version
		t.changed = append(t.changed, watchKey{path: op.Path})
		err = t.put(op.Path, found)
	case op.Kind == metadata.OpDelete:
		err = t.remove(op.Path)
	}
	return result, err
}

func (t *transaction) create(op metadata.Op) (metadata.Result, error) {
	result := metadata.Result{Path: op.Path}
	parentPath := path.Dir(op.Path)
	parent, err := t.get(parentPath)
	if err != nil {
		return result, err
	}
	if parent.Owner != 0 {
		return result, fmt.Errorf("%w: an ephemeral node cannot have children", metadata.ErrInvalid)
	}

	if op.Sequential {
		result.Path = fmt.Sprintf("%s%010d", op.Path, parent.nextSequence)
		parent.nextSequence++
		if err := t.put(parentPath, parent); err != nil {
			return result, err
		}
	}

	if _, err := t.get(result.Path); err == nil {
		return result, metadata.ErrExists
	} else if !errors.Is(err, metadata.ErrNotFound) {
		return result, err
	}
	t.changed = append(t.changed, watchKey{path: result.Path}, watchKey{path: parentPath, children: true})
	return result, t.put(result.Path, node{Node: metadata.Node{Data: bytes.Clone(op.Data), Owner: op.Owner}})
}

func (t *transaction) put(p string, n node) error {
	if n.Owner != 0 {
		t.ephemerals[nodeKey(p)] = n
		return nil
	}
	return t.batch.Set(storedKey(p), n.encode(), nil)
}

func (t *transaction) remove(p string) error {
	children, err := t.children(p)
	if err != nil {
		return err
	}
	if len(children) > 0 {
		return metadata.ErrNotEmpty
	}
	t.changed = append(t.changed,
		watchKey{path: p}, watchKey{path: p, children: true}, watchKey{path: path.Dir(p), children: true})
	delete(t.ephemerals, nodeKey(p))
	return t.batch.Delete(storedKey(p), nil)
}
