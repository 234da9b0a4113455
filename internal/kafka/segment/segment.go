// Package segment wraps storageledger in the few operations that the broker's partitions, topic definitions
// and group journals all need: opening a segment, reading and writing it synchronously (this file), and
// storing versioned protobuf messages in it (records.go).
package segment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

// Segment is an open segment. Own returns a Segment that can be written, and Observe one that can only be read.
type Segment struct {
	Store  *storageledger.Store
	Handle tier2.Handle
	// Info describes the segment as it was when it was opened.
	Info tier2.Info
}

// Observe opens a segment for reading, without fencing its owner.
func Observe(ctx context.Context, store *storageledger.Store, name string) (Segment, error) {
	info, err := store.Info(ctx, name, 0)
	return Segment{store, tier2.Handle{Name: name, Incarnation: info.Incarnation, Mode: tier2.ModeObserve}, info}, err
}

// Own takes a segment over at options.Epoch, which fences its earlier owners. An epoch of 0 takes the segment
// from any owner. Own creates the segment if it is missing, and unseals it if it is sealed.
func Own(ctx context.Context, store *storageledger.Store, name string, options tier2.CreateOptions) (s Segment, err error) {
	open := func() (tier2.Handle, error) {
		return store.Open(ctx, name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: options.Epoch})
	}
	s.Store = store
	s.Handle, err = open()
	if errors.Is(err, tier2.ErrNotFound) {
		s.Handle, err = store.Create(ctx, name, options)
		if errors.Is(err, tier2.ErrExists) {
			s.Handle, err = open()
		}
	}
	if err != nil {
		return s, err
	}

	s.Info, err = store.Info(ctx, name, s.Handle.Incarnation)
	if err == nil && s.Info.Epoch != s.Handle.Epoch {
		err = fmt.Errorf("segment %q: %w: epoch %v has it now", name, tier2.ErrNotOwner, s.Info.Epoch)
	}
	if err == nil && s.Info.Sealed {
		err = store.Unseal(ctx, s.Handle, nil)
	}
	return s, err
}

// Confirm fails with tier2.ErrNotOwner if another owner may have written to the segment before the call.
func (s Segment) Confirm(ctx context.Context) error { return s.Store.CheckWriter(ctx, s.Handle) }

// Write appends data, and returns once it is durable. offset must be the segment's current length.
func (s Segment) Write(ctx context.Context, offset int64, data []byte) error {
	outcome := make(chan error, 1)
	write := storageledger.Write{Data: [][]byte{data}, Offset: &offset}
	if err := s.Store.NewAppender(ctx, s.Handle).Submit(write, func(_ int64, err error) { outcome <- err }); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Read returns the bytes from offset from up to offset to.
func (s Segment) Read(ctx context.Context, from, to int64) ([]byte, error) {
	data := make([]byte, to-from)
	_, err := s.ReadAt(ctx, data, from)
	return data, err
}

// ReadAt fills p from offset, and returns how much it has read. A segment that ends first counts as corrupt.
func (s Segment) ReadAt(ctx context.Context, p []byte, offset int64) (n int, _ error) {
	if len(p) == 0 {
		return 0, nil
	}
	cursor, err := s.Store.NewCursor(ctx, s.Handle, offset, int64(len(p)))
	if err == nil {
		n, err = cursor.ReadFull(ctx, p)
	}
	if errors.Is(err, io.EOF) {
		err = s.Corrupt("it ends before byte %d", offset+int64(len(p)))
	}
	return n, err
}

// Corrupt returns an error that wraps tier2.ErrCorrupt, for content that the broker cannot have written.
func (s Segment) Corrupt(format string, args ...any) error {
	return fmt.Errorf("segment %q: %w: %s", s.Handle.Name, tier2.ErrCorrupt, fmt.Sprintf(format, args...))
}

// RetryPause is how long the broker waits before it repeats an operation on storage that has failed.
const RetryPause = 200 * time.Millisecond
