// Package coord is coordination recipes on a metadata store: locks, election,
// membership, a queue, barriers and watched settings.
//
// Each recipe is a plain value that names a store and a path, which it has to
// itself. Waits outlast outages, end with their context, and leave nothing behind.
package coord

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// MaxDataBytes bounds a value, a member's data or an item.
const MaxDataBytes = 64 << 10

// Match these with errors.Is. Other failures match the errors of package metadata.
var (
	ErrHeld      = errors.New("someone else holds it; wait, or try again later")
	ErrLost      = errors.New("no longer held; stop the work, and acquire it again")
	ErrQueueFull = errors.New("the queue is full; wait for its oldest item to be acknowledged")
)

// outagePause paces attempts while the store is away.
const outagePause = 100 * time.Millisecond

func isPassing(err error) bool {
	return errors.Is(err, metadata.ErrUnavailable) || errors.Is(err, metadata.ErrOutcomeUnknown) || errors.Is(err, metadata.ErrConflict)
}

// persist repeats attempt through conflicts, lost replies and outages, until ctx ends.
func persist[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for {
		value, err := cluster.Retry(ctx, attempt)
		if !isPassing(err) {
			return value, err
		}
		select {
		case <-time.After(outagePause):
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}

// until calls look again after each change, until that returns no channel to wait on.
func until(ctx context.Context, look func() (changed <-chan struct{}, err error)) error {
	for {
		changed, err := persist(ctx, look)
		if err != nil || changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// follow yields what look finds, now and whenever it differs by same. It ends with an error.
func follow[T any](ctx context.Context, same func(a, b T) bool, look func() (T, <-chan struct{}, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var last *T
		err := until(ctx, func() (<-chan struct{}, error) {
			found, changed, err := look()
			if err != nil || last != nil && same(*last, found) {
				return changed, err
			}
			if last = &found; !yield(found, nil) {
				return nil, nil
			}
			return changed, nil
		})
		if err != nil {
			yield(*new(T), err)
		}
	}
}

func newNode(data []byte) (*recordsv1.CoordNode, error) {
	if len(data) > MaxDataBytes {
		return nil, fmt.Errorf("%w: %d bytes of data, and the limit is %d", metadata.ErrTooLarge, len(data), MaxDataBytes)
	}
	return &recordsv1.CoordNode{FormatVersion: cluster.FormatVersion, Token: []byte(rand.Text()), Data: data}, nil
}

// readNode returns nil if there is none.
func readNode(ctx context.Context, store metadata.Store, path string) (*recordsv1.CoordNode, int64, error) {
	node := &recordsv1.CoordNode{}
	version, err := cluster.Get(ctx, store, path, node)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, 0, nil
	}
	return node, version, err
}
