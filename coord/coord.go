// Package coord provides coordination recipes on a metadata.Store: locks, elections, group membership, a
// queue, barriers and watched settings. Daybook's servers use them, and so can other programs.
// docs/coordination.md has an overview.
//
// Each recipe is a plain value that names a store and a path, and nothing else may use that path. A call that
// waits goes on waiting through outages of the store, ends with its context, and then removes any node that it
// created. Group.Join and DoubleBarrier.Enter also end, with ErrLost, if the session does.
//
// Most recipes are built on two types: directory (directory.go) creates numbered nodes, and Hold (hold.go)
// keeps an ephemeral one.
package coord

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// MaxDataBytes bounds a setting's or candidate's value, a group member's data and a queue's item.
const MaxDataBytes = 64 << 10

// Match these with errors.Is. Other failures match the errors of package metadata.
var (
	ErrHeld      = errors.New("someone else holds it; wait, or try again later")
	ErrLost      = errors.New("no longer held; stop the work, and acquire it again")
	ErrQueueFull = errors.New("the queue is full; wait for its oldest item to be acknowledged")
)

// outagePause is the time between attempts while the store is unavailable.
const outagePause = 100 * time.Millisecond

func isTransient(err error) bool {
	return errors.Is(err, metadata.ErrUnavailable) || errors.Is(err, metadata.ErrOutcomeUnknown) || errors.Is(err, metadata.ErrConflict)
}

// retry repeats attempt through conflicts, lost replies and outages, until ctx ends. An attempt can ask to be
// repeated by returning metadata.ErrConflict.
func retry[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	for {
		value, err := cluster.Retry(ctx, attempt)
		if !isTransient(err) {
			return value, err
		}
		if err := background.Pause(ctx, outagePause); err != nil {
			return value, err
		}
	}
}

// waitUntil calls look until it returns a nil channel, which means that the wait is over, or a lasting error.
// Otherwise look returns a watch, and is called again when that fires.
func waitUntil(ctx context.Context, look func() (changed <-chan struct{}, err error)) error {
	for {
		changed, err := retry(ctx, look)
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

// watchValue yields the value that look returns, at once and then each time it is not the same as the last.
// Unless the consumer stops first, the sequence ends by yielding an error, such as that of ctx.
func watchValue[T any](ctx context.Context, same func(a, b T) bool, look func() (T, <-chan struct{}, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var last *T
		err := waitUntil(ctx, func() (<-chan struct{}, error) {
			found, changed, err := look()
			if err != nil || last != nil && same(*last, found) {
				return changed, err
			}
			last = &found
			if !yield(found, nil) {
				return nil, nil
			}
			return changed, nil
		})
		if err != nil {
			yield(*new(T), err)
		}
	}
}

// newNode returns a record with data and a random token, by which a client recognises its own node after a
// lost reply.
func newNode(data []byte) (*recordsv1.CoordNode, error) {
	if len(data) > MaxDataBytes {
		return nil, fmt.Errorf("%w: %d bytes of data, and the limit is %d", metadata.ErrTooLarge, len(data), MaxDataBytes)
	}
	return &recordsv1.CoordNode{FormatVersion: cluster.Format1, Token: []byte(rand.Text()), Data: data}, nil
}

// readNode returns the node at path and its version. A missing node is nil, and no error.
func readNode(ctx context.Context, store metadata.Store, path string) (*recordsv1.CoordNode, int64, error) {
	node := &recordsv1.CoordNode{}
	version, err := cluster.Get(ctx, store, path, node)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, 0, nil
	}
	return node, version, err
}
