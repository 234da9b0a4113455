package sim

import (
	"context"
	"errors"
	"fmt"
	"testing/synctest"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

type recordReply = func(record *recordsv1.Ledger, version int64, err error)

// ledgerRecords is what package ledger asks of the metadata store.
type ledgerRecords interface {
	create(ops []metadata.Op, done func(error))
	read(id uint64, done recordReply)
	// readJournalled also waits until the journal has what it read. A caller uses it if it will confirm or
	// free something because of the record.
	readJournalled(id uint64, done recordReply)
	set(record *recordsv1.Ledger, version int64, done func(error))
	approveTrim(id uint64, done func(error))
	remove(id uint64, done func(error))
}

// directRecords commits straight to the store. Runs without a journal use it.
type directRecords struct{ p *process }

func (r directRecords) create(ops []metadata.Op, done func(error)) { r.p.commit(ops, done) }
func (r directRecords) read(id uint64, done recordReply)           { r.p.readRecord(id, done) }
func (r directRecords) readJournalled(id uint64, done recordReply) { r.p.readRecord(id, done) }

func (r directRecords) set(record *recordsv1.Ledger, version int64, done func(error)) {
	r.p.commit([]metadata.Op{metadata.Set(cluster.Ledgers.Path(record.Id), cluster.Encode(record), version)}, done)
}

func (r directRecords) approveTrim(_ uint64, done func(error)) {
	r.p.later(r.p.world.latency(), func() { done(nil) })
}

func (r directRecords) remove(id uint64, done func(error)) {
	r.p.commit([]metadata.Op{metadata.Delete(cluster.Ledgers.Path(id), metadata.AnyVersion)}, done)
}

// journalledRecords goes through a gateway's journal.Store, with the calls that package ledger makes.
type journalledRecords struct {
	g     *gateway
	calls int
}

// run does blocking work in a goroutine, and then calls done in the world unless the gateway has died.
func (r *journalledRecords) run(work func(context.Context) error, done func(error)) {
	r.calls++
	g, actor := r.g, fmt.Sprint("records", r.calls)
	go func() {
		err := work(context.WithValue(g.ctx, actorKey{}, actor))
		g.bridge.post(g.name+" "+actor, func() {
			if !g.dead {
				done(err)
			}
		})
	}()
	synctest.Wait()
}

func (r *journalledRecords) commit(ops []metadata.Op, done func(error)) {
	r.run(func(ctx context.Context) error { return cluster.Commit(ctx, r.g.metadata, ops...) }, done)
}

func (r *journalledRecords) create(ops []metadata.Op, done func(error)) { r.commit(ops, done) }
func (r *journalledRecords) read(id uint64, done recordReply)           { r.get(id, false, done) }
func (r *journalledRecords) readJournalled(id uint64, done recordReply) { r.get(id, true, done) }

func (r *journalledRecords) get(id uint64, awaitJournal bool, done recordReply) {
	record := &recordsv1.Ledger{}
	var version int64
	r.run(func(ctx context.Context) (err error) {
		reads := cluster.BeginReads(ctx, r.g.metadata)
		version, err = cluster.GetLatest(ctx, r.g.metadata, cluster.Ledgers.Path(id), record)
		if errors.Is(err, metadata.ErrNotFound) {
			err = protocol.ErrNotFound
		} else if err != nil {
			return err
		}
		if awaitJournal {
			if err := reads.AwaitJournal(ctx); err != nil {
				return err
			}
		}
		return err
	}, func(err error) { done(record, version, err) })
}

func (r *journalledRecords) set(record *recordsv1.Ledger, version int64, done func(error)) {
	r.run(func(ctx context.Context) error { return cluster.SetLedger(ctx, r.g.metadata, record, version) }, done)
}

func (r *journalledRecords) approveTrim(id uint64, done func(error)) {
	r.readJournalled(id, func(_ *recordsv1.Ledger, _ int64, err error) { done(err) })
}

func (r *journalledRecords) remove(id uint64, done func(error)) {
	deleted := &recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: r.g.world.ledgers[id].identity}
	r.commit([]metadata.Op{
		metadata.Delete(cluster.Ledgers.Path(id), metadata.AnyVersion),
		metadata.Create(cluster.DeletedLedgers.Path(id), cluster.Encode(deleted)),
	}, done)
}
