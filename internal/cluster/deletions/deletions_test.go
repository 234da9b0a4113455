package deletions_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

// start has a ledger on its first node. The other two are in another pool, so no record names them.
// There are three because the journal needs two bookies for the metadata to change while one is down.
func start(t *testing.T) (*inproc.Cluster, *ledger.Client, *ledger.Writer) {
	t.Parallel()
	c := inproc.Start(t, 1)
	for range 2 {
		n := c.Add()
		n.Config.Pool = "other"
		n.Start()
	}
	c.Nodes[0].RenewJournal()
	client, _ := c.Ledgers(ledger.Options{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	w, err := client.Create(t.Context(), ledger.CreateOptions{})
	require.NoError(t, err)
	return c, client, w
}

func copyTo(t *testing.T, n *inproc.Node, id, identity uint64) bookiev1.AddResult {
	stream, err := bookiev1.NewBookieServiceClient(n.Conn()).Add(harness.Context(t))
	require.NoError(t, err)
	require.NoError(t, stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{{
		LedgerId: id, LedgerIdentity: identity, Incarnation: n.Probe().Incarnation, Repair: true,
		Entries: [][]byte{(&entry.Entry{Ledger: id, LAC: -1}).AppendTo(nil)},
	}}}))
	response, err := stream.Recv()
	require.NoError(t, err)
	return response.Results[0]
}

func TestRecordStaysUntilEveryBookieHasFreedItsCopy(t *testing.T) {
	c, client, w := start(t)
	unnamed := c.Nodes[1]
	require.Equal(t, bookiev1.AddResult_ADD_RESULT_STORED, copyTo(t, unnamed, w.ID(), w.Identity()))
	unnamed.Stop()
	require.NoError(t, client.Delete(t.Context(), w.ID()))
	require.NoError(t, c.Nodes[0].Tidy())
	require.Equal(t, []uint64{w.ID()}, c.IDs(cluster.DeletedLedgers))

	unnamed.Start()
	harness.Await(t, "the sweep frees the copy", func() bool { return !unnamed.Holds(w.ID(), 0) })
	require.NoError(t, c.Nodes[0].Tidy())
	require.Empty(t, c.IDs(cluster.DeletedLedgers))
}

func TestCopyThatArrivesAfterTheRecordIsGoneIsRefused(t *testing.T) {
	c, client, w := start(t)
	require.NoError(t, client.Delete(t.Context(), w.ID()))
	require.NoError(t, c.Nodes[0].Tidy())
	require.Empty(t, c.IDs(cluster.DeletedLedgers))
	require.Equal(t, bookiev1.AddResult_ADD_RESULT_FENCED, copyTo(t, c.Nodes[1], w.ID(), w.Identity()))
}

func TestAnotherLedgerWithTheIDIsKeptAndHoldsNothingUp(t *testing.T) {
	c, client, w := start(t)
	require.Equal(t, bookiev1.AddResult_ADD_RESULT_STORED, copyTo(t, c.Nodes[1], w.ID(), ^w.Identity()))
	require.NoError(t, client.Delete(t.Context(), w.ID()))
	require.NoError(t, c.Nodes[0].Tidy())
	require.Empty(t, c.IDs(cluster.DeletedLedgers))
	require.True(t, c.Nodes[1].Holds(w.ID(), 0))
}

func TestDecommissionedBookieIsNotWaitedFor(t *testing.T) {
	c, client, w := start(t)
	c.Nodes[1].Stop()
	require.NoError(t, roster.Update(t.Context(), c.Metadata, c.Nodes[1].Config.Address, func(record *recordsv1.Bookie) bool {
		record.Mode = cluster.Decommissioned
		return true
	}))
	require.NoError(t, client.Delete(t.Context(), w.ID()))
	require.NoError(t, c.Nodes[0].Tidy())
	require.Empty(t, c.IDs(cluster.DeletedLedgers))
}
