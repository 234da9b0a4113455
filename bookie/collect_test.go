package bookie_test

import (
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// written returns a closed ledger with one entry.
func (f fixture) written() *ledger.Writer {
	client, _ := f.cluster.Ledgers(ledger.Options{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	writer, err := client.Create(f.ctx, ledger.CreateOptions{})
	f.NoError(err)
	_, err = writer.Append(f.ctx, []byte("data"))
	f.NoError(err)
	f.NoError(writer.Close(f.ctx))
	return writer
}

func TestLedgerIsFreedOnlyOnARecordOfItsOwnDeletion(t *testing.T) {
	f := start(t)
	w := f.written()
	path, deletedPath := cluster.Ledgers.Path(w.ID()), cluster.DeletedLedgers.Path(w.ID())
	keptAfter := func(op metadata.Op) bool {
		f.NoError(cluster.Commit(f.ctx, f.cluster.Metadata, op))
		f.NoError(f.Sweep())
		return f.Holds(w.ID(), 0)
	}
	deletionOf := func(identity uint64) []byte {
		return cluster.Encode(&recordsv1.DeletedLedger{FormatVersion: cluster.Format2, Identity: identity})
	}
	trimmedOther := &recordsv1.Ledger{FormatVersion: cluster.Format2, Id: w.ID(), Identity: ^w.Identity(), FirstEntry: 5}
	f.True(keptAfter(metadata.Set(path, cluster.Encode(trimmedOther), metadata.AnyVersion)))
	f.True(keptAfter(metadata.Delete(path, metadata.AnyVersion)))
	f.True(keptAfter(metadata.Create(deletedPath, deletionOf(^w.Identity()))))
	f.False(keptAfter(metadata.Set(deletedPath, deletionOf(w.Identity()), metadata.AnyVersion)))
}

func TestJournalsLedgersAreNeitherSweptNorListed(t *testing.T) {
	f := start(t)
	const id = 1 << 63
	f.Equal(stored, f.send(&bookiev1.Add{LedgerId: id, Incarnation: f.incarnation, Entries: [][]byte{(&entry.Entry{Ledger: id, LAC: -1}).AppendTo(nil)}})[0])
	f.Metadata.Down.Store(true)
	f.NoError(f.Sweep(), "it has nothing to look up")
	listed, err := f.service().ListLedgers(f.ctx, &bookiev1.ListLedgersRequest{})
	f.NoError(err)
	f.Empty(listed.Ledgers)
}
