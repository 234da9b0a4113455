//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/bench/order"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/node/bench"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

// As in the Java driver, each read asks for batchEntries, and metadataCalls ledgers are created or closed at once.
const (
	batchEntries  = 1000
	metadataCalls = 64
)

type daybook struct {
	ledgers  *ledger.Client
	logs     *tier1.Client
	segments *tier2.Client

	// What was written last.
	writers      []*ledger.Writer
	payloads     bench.Payloads
	segment      *bench.Segment
	handle       tier2.Handle
	segmentBytes int64

	// What a Delete order removes.
	writtenLedgers  []uint64
	writtenSegments []tier2.Handle
	writtenBytes    int64
}

func dialDaybook(ctx context.Context, url, gateway string, single bool) (*daybook, error) {
	store, err := zookeeper.Dial(ctx, url, zookeeper.Options{SessionTimeout: time.Minute})
	if err != nil {
		return nil, err
	}
	options := ledger.Options{BookieTimeout: time.Minute}
	if single {
		options.Quorum = fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}
	}
	var d daybook
	var failures [3]error
	d.ledgers, failures[0] = ledger.NewClient(ctx, store, options)
	d.logs, failures[1] = tier1.Dial(ctx, []string{gateway}, tier1.Options{})
	d.segments, failures[2] = tier2.Dial(ctx, []string{gateway}, tier2.Options{})
	return &d, errors.Join(failures[:]...)
}

func (d *daybook) do(ctx context.Context, o order.Order) (_ *adminv1.Measurement, err error) {
	switch o.Kind {
	case order.Create:
		d.writers = make([]*ledger.Writer, o.Ledgers)
		return d.forEachWriter(func(i int) (err error) {
			d.writers[i], err = d.ledgers.Create(ctx, ledger.CreateOptions{})
			return err
		})
	case order.Append:
		return d.appendToLedgers(ctx, o)
	case order.Close:
		return d.forEachWriter(func(i int) error { return d.writers[i].Close(ctx) })
	case order.Read:
		return d.read(ctx, o)
	case order.Begin:
		d.payloads = bench.NewPayloads(o.Size)
		writer, err := d.ledgers.Create(ctx, ledger.CreateOptions{})
		if err != nil {
			return nil, err
		}
		d.writers = []*ledger.Writer{writer}
		_, err = writer.Append(ctx, d.payloads.Get(0))
		return &adminv1.Measurement{Operations: int64(writer.ID())}, err
	case order.Abandon:
		for n := 0; n < o.InFlight && err == nil; n++ {
			err = d.writers[0].AppendAsync(ctx, nil, d.payloads.Get(int64(n)), nil)
		}
		// This sends the last few too. It cannot get further while the bookies are stopped.
		go func(w *ledger.Writer) { _ = w.Close(ctx) }(d.writers[0])
		return &adminv1.Measurement{}, err
	case order.Recover:
		began := time.Now()
		reader, err := d.ledgers.Recover(ctx, o.Ledger)
		if err != nil {
			return nil, err
		}
		return &adminv1.Measurement{Operations: reader.LastConfirmed() + 1, ElapsedNs: int64(time.Since(began))}, nil
	case order.Log:
		return d.appendToLog(ctx, o)
	case order.Segment:
		return d.writeSegment(ctx, o)
	case order.CatchUp:
		return d.segment.Read(ctx, limitsOf(o))
	case order.RandomRead:
		run, buffer := start(o), make([]byte, o.Size)
		err := run.Repeat(o.Size, func() error {
			_, err := d.segments.Read(ctx, d.handle, mathrand.Int64N(d.segmentBytes-int64(o.Size)), buffer)
			return err
		})
		return run.Result(), err
	case order.Delete:
		return d.deleteWritten(ctx)
	}
	return nil, fmt.Errorf("no such order: %q", o.Kind)
}

func (d *daybook) forEachWriter(do func(index int) error) (*adminv1.Measurement, error) {
	var calls errgroup.Group
	calls.SetLimit(metadataCalls)
	for i := range d.writers {
		calls.Go(func() error { return do(i) })
	}
	return &adminv1.Measurement{}, calls.Wait()
}

func (d *daybook) appendToLedgers(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	d.payloads = bench.NewPayloads(o.Size)
	written, err := appendAll(ctx, o, d.payloads, func(n int64, payload []byte, done func(int64, error)) error {
		return d.writers[n%int64(len(d.writers))].AppendAsync(ctx, nil, payload, done)
	})
	for _, writer := range d.writers {
		d.writtenLedgers = append(d.writtenLedgers, writer.ID())
	}
	d.writtenBytes += written.GetBytes()
	return written, err
}

func (d *daybook) read(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	reader, err := d.ledgers.Open(ctx, d.writers[0].ID())
	if err != nil {
		return nil, err
	}
	var taken atomic.Int64
	run := start(o)
	err = bench.InParallel(o.InFlight, func() error {
		for {
			first := taken.Add(batchEntries) - batchEntries
			if first > reader.LastConfirmed() || !run.Admit(0) {
				return nil
			}
			began, next := time.Now(), first
			for entry, err := range reader.Scan(ctx, first, first+batchEntries-1) {
				if err != nil {
					return err
				}
				if !bytes.Equal(entry.Payload, d.payloads.Get(next*int64(len(d.writers)))) {
					return bench.ErrWrongBytes
				}
				next++
			}
			run.Record(began, int(next-first)*o.Size)
		}
	})
	return run.Result(), err
}

func (d *daybook) appendToLog(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	log, err := d.logs.Open(ctx, rand.Text(), tier1.OpenOptions{})
	if err != nil {
		return nil, err
	}
	// The first record opens the stream and the ledger.
	if _, err := log.Append(ctx, []byte{0}); err != nil {
		return nil, err
	}
	result, err := appendAll(ctx, o, bench.NewPayloads(o.Size), func(_ int64, payload []byte, done func(int64, error)) error {
		return log.AppendAsync(ctx, payload, done)
	})
	return result, errors.Join(err, log.Close(ctx))
}

func (d *daybook) writeSegment(ctx context.Context, o order.Order) (*adminv1.Measurement, error) {
	handle, err := d.segments.Create(ctx, rand.Text(), tier2.CreateOptions{})
	if err != nil {
		return nil, err
	}
	d.segment = bench.NewSegment(d.segments, handle, o.Size)
	written, err := d.segment.Write(ctx, limitsOf(o))
	d.handle, d.segmentBytes = handle, written.Bytes
	d.writtenSegments = append(d.writtenSegments, handle)
	d.writtenBytes += written.Bytes
	return written, err
}

func (d *daybook) deleteWritten(ctx context.Context) (*adminv1.Measurement, error) {
	var calls errgroup.Group
	calls.SetLimit(metadataCalls)
	for _, id := range d.writtenLedgers {
		calls.Go(func() error { return d.ledgers.Delete(ctx, id) })
	}
	for _, handle := range d.writtenSegments {
		calls.Go(func() error { return d.segments.Delete(ctx, handle) })
	}
	deleted := &adminv1.Measurement{Bytes: d.writtenBytes}
	d.writtenLedgers, d.writtenSegments, d.writtenBytes = nil, nil, 0
	return deleted, calls.Wait()
}
