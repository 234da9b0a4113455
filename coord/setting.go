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

// Get sees every Set that returned before the call.
func (s Setting) Get(ctx context.Context) ([]byte, error) {
	if err := s.Store.Sync(ctx); err != nil {
		return nil, err
	}
	node, _, err := readNode(ctx, s.Store, s.Path)
	return node.GetData(), err
}

// Set takes effect once: never again over a later Set. If ctx ends first, it may still take effect.
func (s Setting) Set(ctx context.Context, value []byte) error {
	node, err := newNode(value)
	if err != nil {
		return err
	}
	var op metadata.Op
	doubtful := false
	_, err = persist(ctx, func() (_ struct{}, err error) {
		if op.Kind == 0 {
			if op, err = s.replacement(ctx, node); err != nil {
				return struct{}{}, err
			}
		}
		// A conflict is with this Set's own first attempt, or with a concurrent Set.
		// This one then counts as having come just before that.
		if err = cluster.Commit(ctx, s.Store, op); errors.Is(err, metadata.ErrConflict) || errors.Is(err, metadata.ErrExists) {
			err = nil
		}
		doubtful = doubtful || errors.Is(err, metadata.ErrOutcomeUnknown)
		return struct{}{}, err
	})
	if err != nil && doubtful {
		return fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
	}
	return err
}

func (s Setting) replacement(ctx context.Context, node *recordsv1.CoordNode) (metadata.Op, error) {
	if err := s.Store.Sync(ctx); err != nil {
		return metadata.Op{}, err
	}
	switch found, version, err := readNode(ctx, s.Store, s.Path); {
	case err != nil:
		return metadata.Op{}, err
	case found == nil:
		return metadata.Create(s.Path, cluster.Encode(node)), nil
	default:
		return metadata.Set(s.Path, cluster.Encode(node), version), nil
	}
}

// Watch yields the value now and after each change, across sessions. Changes in
// quick succession may come as one. It ends with an error.
func (s Setting) Watch(ctx context.Context) iter.Seq2[[]byte, error] {
	return follow(ctx, bytes.Equal, func() ([]byte, <-chan struct{}, error) {
		changed, err := s.Store.Watch(ctx, s.Path)
		if err != nil {
			return nil, nil, err
		}
		value, err := s.Get(ctx)
		return value, changed, err
	})
}
