package bench

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	segmentWriters = 4
	segmentReaders = 2
)

// Segment describes the Storage API workloads.
type Segment struct {
	Client *tier2.Client
	// Handle is of an empty segment.
	Handle                 tier2.Handle
	SmallBytes, LargeBytes int
	Limits                 Limits
}

// Run makes large writes, reads them back, and makes small ones one at a time.
func (s Segment) Run(ctx context.Context) ([]*adminv1.Measurement, error) {
	payloads := NewPayloads(s.LargeBytes)
	var numberAt sync.Map
	var written, read atomic.Int64
	writes := Start("segment_write", s.Limits)
	err := InParallel(segmentWriters, func() error {
		return writes.Repeat(s.LargeBytes, func() error {
			number := written.Add(1)
			offset, err := s.Client.Append(ctx, s.Handle, payloads.Get(number))
			numberAt.Store(offset, number)
			return err
		})
	})
	if err != nil {
		return nil, err
	}

	reads := Start("segment_read", Limits{Bytes: writes.Result().Bytes, Duration: s.Limits.Duration})
	err = InParallel(segmentReaders, func() error {
		buffer := make([]byte, s.LargeBytes)
		return reads.Repeat(s.LargeBytes, func() error {
			offset := (read.Add(1) - 1) * int64(s.LargeBytes)
			n, err := s.Client.Read(ctx, s.Handle, offset, buffer)
			if number, ok := numberAt.Load(offset); err == nil && (!ok || !bytes.Equal(buffer[:n], payloads.Get(number.(int64)))) {
				return errWrongBytes
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}

	small := NewPayloads(s.SmallBytes)
	lone := Start("segment_append_lone", s.Limits.Lone(s.SmallBytes))
	err = lone.Repeat(s.SmallBytes, func() error {
		_, err := s.Client.Append(ctx, s.Handle, small.Get(written.Add(1)))
		return err
	})
	return []*adminv1.Measurement{lone.Result(), writes.Result(), reads.Result()}, err
}
