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

// Segment has the Storage API workloads.
type Segment struct {
	client   *tier2.Client
	handle   tier2.Handle
	payloads Payloads
	// numberAt has the payload's number for the offset of each of the writes.
	numberAt sync.Map
	writes   atomic.Int64
}

// NewSegment takes an empty segment, and the size of its large writes.
func NewSegment(client *tier2.Client, handle tier2.Handle, writeBytes int) *Segment {
	return &Segment{client: client, handle: handle, payloads: NewPayloads(writeBytes)}
}

// Run makes large writes, reads them back, and makes small ones one at a time.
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

// Write makes large writes.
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

// Read reads those back, and starts again at their end.
func (s *Segment) Read(ctx context.Context, limits Limits) (*adminv1.Measurement, error) {
	var reads atomic.Int64
	run := Start("segment_read", limits)
	err := InParallel(segmentReaders, func() error {
		buffer := make([]byte, s.payloads.size)
		return run.Repeat(len(buffer), func() error {
			offset := (reads.Add(1) - 1) % s.writes.Load() * int64(len(buffer))
			n, err := s.client.Read(ctx, s.handle, offset, buffer)
			if number, ok := s.numberAt.Load(offset); err == nil && (!ok || !bytes.Equal(buffer[:n], s.payloads.Get(number.(int64)))) {
				return ErrWrongBytes
			}
			return err
		})
	})
	return run.Result(), err
}

func (s *Segment) appendLone(ctx context.Context, limits Limits, size int) (*adminv1.Measurement, error) {
	payloads, number := NewPayloads(size), int64(0)
	run := Start("segment_append_lone", limits.Lone(size))
	err := run.Repeat(size, func() error {
		number++
		_, err := s.client.Append(ctx, s.handle, payloads.Get(number))
		return err
	})
	return run.Result(), err
}
