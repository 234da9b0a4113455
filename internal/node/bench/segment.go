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

// Around is a wrapper that must call workload once. ledgerctl uses it to wait for the benchmark's other
// clients before and after each workload.
type Around func(ctx context.Context, workload func() error) error

// Segment runs the workloads of the Storage API on one segment.
type Segment struct {
	client   *tier2.Client
	handle   tier2.Handle
	payloads Payloads
	// numberAt maps the offset of each large write to the number of its payload. The writes are concurrent, so
	// they do not land in the order of their numbers.
	numberAt sync.Map
	// writes counts the large writes.
	writes atomic.Int64
}

// NewSegment returns the workloads for the segment of handle, which must be empty. writeBytes is the size of
// each large write and read.
func NewSegment(client *tier2.Client, handle tier2.Handle, writeBytes int) *Segment {
	return &Segment{client: client, handle: handle, payloads: NewPayloads(writeBytes)}
}

// Run measures three workloads, each inside around: large writes, reading them back, and appends of smallBytes
// one at a time.
func (s *Segment) Run(ctx context.Context, limits Limits, smallBytes int, around Around) ([]*adminv1.Measurement, error) {
	var results []*adminv1.Measurement
	for _, workload := range []func() (*adminv1.Measurement, error){
		func() (*adminv1.Measurement, error) { return s.Write(ctx, limits) },
		func() (*adminv1.Measurement, error) { return s.Read(ctx, Limits{results[0].Bytes, limits.Duration}) },
		func() (*adminv1.Measurement, error) { return s.appendLone(ctx, limits, smallBytes) },
	} {
		err := around(ctx, func() error {
			result, err := workload()
			results = append(results, result)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return results, nil
}

// Write measures large appends from segmentWriters goroutines.
func (s *Segment) Write(ctx context.Context, limits Limits) (*adminv1.Measurement, error) {
	run := Start("segment_write", limits)
	err := InParallel(segmentWriters, func() error {
		return run.Repeat(s.payloads.size, func() error {
			number := s.writes.Add(1)
			offset, err := s.client.Append(ctx, s.handle, s.payloads.Get(number))
			s.numberAt.Store(offset, number)
			return err
		})
	})
	return run.Result(), err
}

// Read measures reads of what Write has written, from segmentReaders goroutines, and checks the bytes. At the
// end of the segment it starts again from the beginning.
func (s *Segment) Read(ctx context.Context, limits Limits) (*adminv1.Measurement, error) {
	var reads atomic.Int64
	run := Start("segment_read", limits)
	err := InParallel(segmentReaders, func() error {
		buffer := make([]byte, s.payloads.size)
		return run.Repeat(len(buffer), func() error {
			offset := (reads.Add(1) - 1) % s.writes.Load() * int64(len(buffer))
			n, err := s.client.Read(ctx, s.handle, offset, buffer)
			if err != nil {
				return err
			}
			number, ok := s.numberAt.Load(offset)
			if !ok || !bytes.Equal(buffer[:n], s.payloads.Get(number.(int64))) {
				return ErrWrongBytes
			}
			return nil
		})
	})
	return run.Result(), err
}

func (s *Segment) appendLone(ctx context.Context, limits Limits, size int) (*adminv1.Measurement, error) {
	payloads := NewPayloads(size)
	var number int64
	run := Start("segment_append_lone", limits.lone(size))
	err := run.Repeat(size, func() error {
		number++
		_, err := s.client.Append(ctx, s.handle, payloads.Get(number))
		return err
	})
	return run.Result(), err
}
