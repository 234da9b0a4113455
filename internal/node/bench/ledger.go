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

// Ledgers describes the ledger workloads.
type Ledgers struct {
	Client     *ledger.Client
	Quorum     fencing.Quorum
	Pool       string
	EntryBytes int
	// Count is how many ledgers the pipelined workload writes at once.
	Count  int
	Limits Limits
}

// Run appends one entry at a time, then pipelined, then reads those back. It
// deletes its ledgers.
func (l Ledgers) Run(ctx context.Context) (_ []*adminv1.Measurement, err error) {
	var writers []*ledger.Writer
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		for _, writer := range writers {
			_ = writer.Close(ctx) // a failure has been reported by the workload
			err = errors.Join(err, l.Client.Delete(ctx, writer.ID()))
		}
	}()
	for range 1 + l.Count {
		writer, err := l.Client.Create(ctx, ledger.CreateOptions{Quorum: l.Quorum, Pool: l.Pool, Custom: map[string][]byte{"purpose": []byte("bench")}})
		if err != nil {
			return nil, err
		}
		writers = append(writers, writer)
	}
	payloads := NewPayloads(l.EntryBytes)

	lone, next := Start(LedgerLone, l.Limits.Lone(l.EntryBytes)), int64(0)
	err = lone.Repeat(l.EntryBytes, func() (err error) {
		next, err = writers[0].Append(ctx, payloads.Get(next+1))
		return err
	})
	if err != nil {
		return nil, err
	}
	results := []*adminv1.Measurement{lone.Result()}
	for _, workload := range []struct {
		name string
		run  func(context.Context, *Run, *ledger.Writer, Payloads) error
	}{{LedgerPipelined, l.appendPipelined}, {"ledger_read", l.readBack}} {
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

// appendPipelined keeps the client's budget full, so its latencies are mostly queueing.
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

// readBack counts each batch as one operation.
func (l Ledgers) readBack(ctx context.Context, run *Run, writer *ledger.Writer, payloads Payloads) error {
	reader, err := l.Client.Open(ctx, writer.ID())
	for next := int64(0); err == nil && run.Admit(0); {
		began := time.Now()
		var entries []ledger.Entry
		if entries, err = reader.Read(ctx, next, math.MaxInt64); err != nil {
			break
		}
		run.Record(began, len(entries)*l.EntryBytes)
		for _, entry := range entries {
			if !bytes.Equal(entry.Payload, payloads.Get(next)) {
				return ErrWrongBytes
			}
			next++
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
