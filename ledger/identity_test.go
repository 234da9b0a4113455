package ledger_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func fixtureOn(t *testing.T, c *inproc.Cluster) fixture {
	f := fixture{Assertions: require.New(t), Cluster: c, t: t, ctx: harness.Context(t)}
	f.client, f.store = f.Ledgers(ledger.Options{})
	f.other, _ = f.Ledgers(ledger.Options{})
	return f
}

// startPools has one bookie in the pool "a" and one in "b", so that a test chooses where a ledger lies.
func startPools(t *testing.T) fixture {
	t.Parallel()
	c := inproc.Start(t, 0)
	for _, pool := range []string{"a", "b"} {
		n := c.Add()
		n.Config.Pool = pool
		n.Start()
	}
	return fixtureOn(t, c)
}

func (f fixture) createIn(client *ledger.Client, pool string, payloads ...string) *ledger.Writer {
	f.t.Helper()
	writer, err := client.Create(f.ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, Pool: pool})
	f.NoError(err)
	for _, payload := range payloads {
		_, err := writer.Append(f.ctx, []byte(payload))
		f.NoError(err)
	}
	return writer
}

func TestReusedIDOnTheSameBookieIsNeitherWrittenReadNorRecovered(t *testing.T) {
	f := startPools(t)
	rollBack := f.SaveRecords()
	old := f.createIn(f.client, "a", "old", "old")
	rollBack()
	reused := f.createIn(f.other, "a")
	f.Equal(old.ID(), reused.ID())

	_, err := reused.Append(f.ctx, []byte("old"))
	f.ErrorIs(err, ledger.ErrIDReused)
	_, err = f.other.Open(f.ctx, reused.ID())
	f.ErrorIs(err, ledger.ErrUnavailable)
	reader, err := f.other.OpenAt(f.ctx, reused.ID(), 0)
	f.NoError(err)
	_, err = reader.Read(f.ctx, 0, 0)
	f.ErrorIs(err, ledger.ErrUnavailable)
	_, err = f.other.Recover(f.ctx, reused.ID())
	f.ErrorIs(err, ledger.ErrTooFewBookies)
	f.ErrorIs(f.other.Delete(f.ctx, reused.ID()), ledger.ErrTooFewBookies)

	_, err = old.Append(f.ctx, []byte("not fenced"))
	f.NoError(err)
	f.True(f.Nodes[0].Holds(old.ID(), 0))
}

func TestClientsOfAnEarlierLedgerLeaveTheNextWithItsIDAlone(t *testing.T) {
	f := startPools(t)
	rollBack := f.SaveRecords()
	old := f.createIn(f.client, "a", "old")
	reader, err := f.client.OpenAt(f.ctx, old.ID(), 1)
	f.NoError(err)
	rollBack()
	reused := f.createIn(f.other, "b", "new", "new")
	f.Equal(old.ID(), reused.ID())

	_, err = reader.Read(f.ctx, 1, 1)
	f.ErrorIs(err, ledger.ErrNotFound)
	f.ErrorIs(old.Close(f.ctx), ledger.ErrFenced)
	f.ErrorIs(ledgerapi.Of(f.client).Delete(f.ctx, ledgerref.Ref{ID: old.ID(), Identity: old.Identity()}), ledger.ErrNotFound)
	f.NoError(reused.Close(f.ctx))
	f.Equal(reused.Identity(), f.info(reused).Identity)
}

func TestCreateDoesNotTakeAnothersRecordForItsOwn(t *testing.T) {
	f := startPools(t)
	rollBack := f.SaveRecords()
	f.createIn(f.client, "a")
	rollBack()
	f.createIn(f.other, "b")
	f.createIn(f.other, "b")
	// After the rollback, the second client has reserved the block of ids that the first client is still using.
	_, err := f.client.Create(f.ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}, Pool: "a"})
	f.ErrorIs(err, ledger.ErrIDReused)
}

func TestIdentitiesBeginWhenTheClusterMovesToFormat2(t *testing.T) {
	t.Parallel()
	f := fixtureOn(t, inproc.StartAtFormat1(t, 1))
	before, deleted := f.createIn(f.client, "", "a"), f.createIn(f.client, "", "a")
	f.NoError(f.other.Delete(f.ctx, deleted.ID()))
	f.Empty(f.IDs(cluster.DeletedLedgers))
	f.MoveToLatestFormat()
	after := f.createIn(f.client, "", "a")
	for writer, format := range map[*ledger.Writer]uint32{before: cluster.Format1, after: cluster.Format2} {
		f.EqualValues(0, f.recover(writer).LastConfirmed())
		record := &recordsv1.Ledger{}
		f.Get(cluster.Ledgers, writer.ID(), record)
		f.Equal(format, record.FormatVersion)
		f.Equal(format == cluster.Format2, record.Identity != 0)
	}
}

func TestNothingIsConfirmedOrFreedOnARecordThatMayNotBeJournalled(t *testing.T) {
	f := start(t, 1, ledger.Options{})
	client := f.client
	trimmed, closedByOther := f.createIn(client, "", "a", "b"), f.createIn(client, "", "a")
	f.NoError(trimmed.Close(f.ctx))
	f.NoError(f.other.Trim(f.ctx, trimmed.ID(), 1))
	f.recover(closedByOther)

	// From here on, the latest change is in the metadata store alone.
	var refusals atomic.Int64
	f.Nodes[0].SetHook(inproc.On(func(context.Context, *bookiev1.StoreJournalRequest) error {
		refusals.Add(1)
		return errors.New("not now")
	}))
	_, err := f.other.Create(f.ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	f.ErrorIs(err, ledger.ErrTooFewBookies)

	_, err = client.Recover(f.ctx, trimmed.ID())
	f.ErrorIs(err, metadata.ErrUnavailable)
	f.ErrorIs(client.Fence(f.ctx, trimmed.ID()), metadata.ErrUnavailable)
	f.ErrorIs(client.Trim(f.ctx, trimmed.ID(), 1), metadata.ErrUnavailable)
	f.ErrorIs(client.Delete(f.ctx, 999), metadata.ErrUnavailable)
	_, err = client.Open(f.ctx, trimmed.ID())
	f.NoError(err)

	before, closed := refusals.Load(), make(chan error, 1)
	go func() { closed <- closedByOther.Close(f.ctx) }()
	harness.Await(t, "the writer tries again or ends", func() bool { return refusals.Load() > before+10 || len(closed) > 0 })
	f.Empty(closed)
}
