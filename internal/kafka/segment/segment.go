// Package segment is what partitions, topics and groups all do with a segment.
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

// Segment is one that is observed, or owned.
type Segment struct {
	Store  *storageledger.Store
	Handle tier2.Handle
	// Info is as it was when the segment was opened.
	Info tier2.Info
}

// Observe leaves the owner alone.
func Observe(ctx context.Context, store *storageledger.Store, name string) (Segment, error) {
	info, err := store.Info(ctx, name, 0)
	return Segment{store, tier2.Handle{Name: name, Incarnation: info.Incarnation, Mode: tier2.ModeObserve}, info}, err
}

// Own fences every owner below options.Epoch, or any if that is 0, and leaves the segment unsealed. It creates one that is missing.
func Own(ctx context.Context, store *storageledger.Store, name string, options tier2.CreateOptions) (s Segment, err error) {
	open := func() (tier2.Handle, error) {
		return store.Open(ctx, name, storageledger.OpenOptions{Mode: tier2.ModeWrite, Epoch: options.Epoch})
	}
	s.Store = store
	if s.Handle, err = open(); errors.Is(err, tier2.ErrNotFound) {
		if s.Handle, err = store.Create(ctx, name, options); errors.Is(err, tier2.ErrExists) {
			s.Handle, err = open()
		}
	}
	if err == nil {
		s.Info, err = s.Confirm(ctx)
	}
	if err == nil && s.Info.Sealed {
		err = store.Unseal(ctx, s.Handle, nil)
	}
	return s, err
}

// Confirm succeeds if no one had taken the segment over when it was called.
func (s Segment) Confirm(ctx context.Context) (tier2.Info, error) {
	info, err := s.Store.Info(ctx, s.Handle.Name, s.Handle.Incarnation)
	if err == nil && info.Epoch != s.Handle.Epoch {
		err = fmt.Errorf("segment %q: %w: epoch %v has it now", s.Handle.Name, tier2.ErrNotOwner, info.Epoch)
	}
	return info, err
}

// Write returns once data is durable at offset, which is the segment's length.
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

// Read returns all the bytes between two offsets.
func (s Segment) Read(ctx context.Context, from, to int64) ([]byte, error) {
	data := make([]byte, 0, to-from)
	if from == to {
		return data, nil
	}
	cursor, err := s.Store.NewCursor(ctx, s.Handle, from, to-from)
	for err == nil && len(data) < cap(data) {
		var piece []byte
		piece, err = cursor.Next(ctx)
		data = append(data, piece...)
	}
	if errors.Is(err, io.EOF) {
		err = s.Corrupt("it ends before byte %d", to)
	}
	return data, err
}

// Corrupt reports content that the stream package did not write.
func (s Segment) Corrupt(format string, args ...any) error {
	return fmt.Errorf("segment %q: %w: %s", s.Handle.Name, tier2.ErrCorrupt, fmt.Sprintf(format, args...))
}

// RetryPause is the wait before storage is tried again.
const RetryPause = 200 * time.Millisecond
