package coord

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Setting is a value that clients can watch. It is empty until it is set.
type Setting struct {
	Store metadata.Store
	Path  string
}

// Get returns the value. It sees every Set that returned before the call, on any client.
func (s Setting) Get(ctx context.Context) ([]byte, error) {
	if err := s.Store.Sync(ctx); err != nil {
		return nil, err
	}
	node, _, err := readNode(ctx, s.Store, s.Path)
	return node.GetData(), err
}

// Set stores value. Although it retries, it takes effect at most once, and so never overwrites a later Set. If
// ctx ends first, it may still take effect.
func (s Setting) Set(ctx context.Context, value []byte) error {
	node, err := newNode(value)
	if err != nil {
		return err
	}

	var op metadata.Op
	outcomeUnknown := false
	_, err = retry(ctx, func() (struct{}, error) {
		var err error
		if op.Kind == 0 {
			op, err = s.replacement(ctx, node)
			if err != nil {
				return struct{}{}, err
			}
		}
		err = cluster.Commit(ctx, s.Store, op)
		// A conflict counts as success. Either an earlier attempt of this Set was applied, or a concurrent Set
		// was, and this Set then counts as having been overwritten by it at once.
		if errors.Is(err, metadata.ErrConflict) || errors.Is(err, metadata.ErrExists) {
			err = nil
		}
		if errors.Is(err, metadata.ErrOutcomeUnknown) {
			outcomeUnknown = true
		}
		return struct{}{}, err
	})
	if err != nil && outcomeUnknown {
		return fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
	}
	return err
}

// replacement returns the operation that replaces the setting's current version with node, or creates the
// setting.
func (s Setting) replacement(ctx context.Context, node *recordsv1.CoordNode) (metadata.Op, error) {
	if err := s.Store.Sync(ctx); err != nil {
		return metadata.Op{}, err
	}
	found, version, err := readNode(ctx, s.Store, s.Path)
	switch {
	case err != nil:
		return metadata.Op{}, err
	case found == nil:
		return metadata.Create(s.Path, cluster.Encode(node)), nil
	default:
		return metadata.Set(s.Path, cluster.Encode(node), version), nil
	}
}

// Watch yields the value now and after each change, and goes on when a session is replaced. Changes in quick
// succession may be yielded as one. Unless the caller stops first, the sequence ends by yielding an error,
// such as that of ctx.
func (s Setting) Watch(ctx context.Context) iter.Seq2[[]byte, error] {
	return watchValue(ctx, bytes.Equal, func() ([]byte, <-chan struct{}, error) {
		changed, err := s.Store.Watch(ctx, s.Path)
		if err != nil {
			return nil, nil, err
		}
		value, err := s.Get(ctx)
		return value, changed, err
	})
}
