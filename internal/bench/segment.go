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

// Around runs a workload, and may wait before and after it.
type Around func(ctx context.Context, workload func() error) error

// Segment describes the Storage API workloads.
type Segment struct {
	Client *tier2.Client
	// Handle is of an empty segment.
	Handle                 tier2.Handle
	SmallBytes, LargeBytes int
	Limits                 Limits
	Around                 Around
}

// Run makes large writes, reads them back, and makes small ones one at a time.
func (s Segment) Run(ctx context.Context) ([]*adminv1.Measurement, error) {
	payloads := NewPayloads(s.LargeBytes)
	var numberAt sync.Map
	var written, read atomic.Int64
	var results []*adminv1.Measurement
	measure := func(name string, limits Limits, parallel, size int, newOperation func() func() error) error {
		return s.Around(ctx, func() error {
			run := Start(name, limits)
			err := InParallel(parallel, func() error { return run.Repeat(size, newOperation()) })
			results = append(results, run.Result())
			return err
		})
	}
	err := measure("segment_write", s.Limits, segmentWriters, s.LargeBytes, func() func() error {
		return func() error {
			number := written.Add(1)
			offset, err := s.Client.Append(ctx, s.Handle, payloads.Get(number))
			numberAt.Store(offset, number)
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	err = measure("segment_read", Limits{Bytes: results[0].Bytes, Duration: s.Limits.Duration}, segmentReaders, s.LargeBytes, func() func() error {
		buffer := make([]byte, s.LargeBytes)
		return func() error {
			offset := (read.Add(1) - 1) * int64(s.LargeBytes)
			n, err := s.Client.Read(ctx, s.Handle, offset, buffer)
			if number, ok := numberAt.Load(offset); err == nil && (!ok || !bytes.Equal(buffer[:n], payloads.Get(number.(int64)))) {
				return errWrongBytes
			}
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	small := NewPayloads(s.SmallBytes)
	err = measure("segment_append_lone", s.Limits.Lone(s.SmallBytes), 1, s.SmallBytes, func() func() error {
		return func() error {
			_, err := s.Client.Append(ctx, s.Handle, small.Get(written.Add(1)))
			return err
		}
	})
	return results, err
}
