package bench

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
)

// Ledgers configures the ledger workloads.
type Ledgers struct {
	Client     *ledger.Client
	Quorum     fencing.Quorum
	Pool       string
	EntryBytes int
	// Count is how many ledgers the pipelined workload writes at once.
	Count  int
	Limits Limits
}

// Run measures three workloads: appending one entry at a time to one ledger, pipelined appends to Count other
// ledgers, and reading those ledgers back. It deletes its ledgers before it returns.
func (l Ledgers) Run(ctx context.Context) (_ []*adminv1.Measurement, err error) {
	var writers []*ledger.Writer
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		for _, writer := range writers {
			_ = writer.Close(ctx) // the workload has reported any failure that matters
			err = errors.Join(err, l.Client.Delete(ctx, writer.ID()))
		}
	}()
	for range 1 + l.Count {
		writer, err := l.Client.Create(ctx, ledger.CreateOptions{
			Quorum: l.Quorum,
			Pool:   l.Pool,
			Custom: map[string][]byte{"purpose": []byte("bench")},
		})
		if err != nil {
			return nil, err
		}
		writers = append(writers, writer)
	}
	payloads := NewPayloads(l.EntryBytes)

	lone := Start(LedgerLone, l.Limits.lone(l.EntryBytes))
	var lastID int64
	err = lone.Repeat(l.EntryBytes, func() (err error) {
		lastID, err = writers[0].Append(ctx, payloads.Get(lastID+1))
		return err
	})
	if err != nil {
		return nil, err
	}
	results := []*adminv1.Measurement{lone.Result()}

	workloads := []struct {
		name string
		run  func(context.Context, *Run, *ledger.Writer, Payloads) error
	}{
		{LedgerPipelined, l.appendPipelined},
		{"ledger_read", l.readBack},
	}
	for _, workload := range workloads {
		run := Start(workload.name, l.Limits)
		group, ctx := errgroup.WithContext(ctx)
		for _, writer := range writers[1:] {
			group.Go(func() error { return workload.run(ctx, run, writer, payloads) })
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		results = append(results, run.Result())
	}
	return results, nil
}

// appendPipelined appends as fast as the client accepts entries, and then closes the ledger. The client's
// buffer is always full, so the latencies are mostly time spent queueing.
func (l Ledgers) appendPipelined(ctx context.Context, run *Run, writer *ledger.Writer, payloads Payloads) error {
	for id := int64(0); run.Admit(l.EntryBytes); id++ {
		began := time.Now()
		err := writer.AppendAsync(ctx, nil, payloads.Get(id), func(_ int64, err error) {
			if err == nil {
				run.Record(began, l.EntryBytes)
			}
		})
		if err != nil {
			return err
		}
	}
	return writer.Close(ctx)
}

// readBack reads writer's ledger from the start and checks the payloads. Each batch that a read returns counts
// as one operation.
func (l Ledgers) readBack(ctx context.Context, run *Run, writer *ledger.Writer, payloads Payloads) error {
	reader, err := l.Client.Open(ctx, writer.ID())
	if err != nil {
		return unlessEOF(err)
	}
	var next int64
	for run.Admit(0) { // only the time limit applies
		began := time.Now()
		entries, err := reader.Read(ctx, next, math.MaxInt64)
		if err != nil {
			return unlessEOF(err)
		}
		run.Record(began, len(entries)*l.EntryBytes)
		for _, entry := range entries {
			if !bytes.Equal(entry.Payload, payloads.Get(next)) {
				return ErrWrongBytes
			}
			next++
		}
	}
	return nil
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
