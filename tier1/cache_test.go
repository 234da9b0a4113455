package tier1_test

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

func TestReadByNameOfAnOpenLogReadsNoMetadata(t *testing.T) {
	onBothStores(t, func(f fixture) {
		f.open(0, tier1.OpenOptions{}, "a", "b")
		for node := range 2 {
			gets := f.Nodes[node].Metadata.CountGets(string(cluster.Logs), string(cluster.Ledgers), cluster.LogNames)
			harness.Await(f.t, "a read needs no metadata", func() bool {
				before := gets.Load()
				_, records, err := f.read(node, 0)
				f.NoError(err)
				f.Equal([]string{"a", "b"}, records)
				return gets.Load() == before
			})
		}
	})
}

func TestCachedNameNeverLeadsToADeletedLog(t *testing.T) {
	f := start(t)
	f.Nodes[1].Metadata.Deaf.Store(true)
	f.open(0, tier1.OpenOptions{}, "old")
	f.holds(1, 1, "old")
	f.NoError(f.clients[2].Delete(f.ctx, "l"))
	f.open(2, tier1.OpenOptions{}, "new")
	f.holds(1, 1, "new")
}

func TestClientSeesItsOwnTruncationThroughAnyGateway(t *testing.T) {
	f := start(t)
	f.Nodes[0].Metadata.Deaf.Store(true)
	log := f.open(0, tier1.OpenOptions{}, "a", "b")
	f.holds(0, 1, "a", "b")

	// The client moves to another gateway for its truncation, and back for its read.
	refusal := status.Error(codes.Unavailable, "not here")
	f.Nodes[0].SetHook(inproc.On(func(context.Context, *logv1.TruncateRequest) error { return refusal }))
	f.NoError(log.Truncate(f.ctx, 1))
	for _, n := range f.Nodes[1:] {
		n.SetHook(inproc.On(func(context.Context, *logv1.ReadRequest) error { return refusal }))
	}
	f.holds(0, 2, "b")
}
