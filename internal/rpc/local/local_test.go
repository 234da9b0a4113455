package local_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerhook"
	"github.com/daybook-storage/daybook/internal/rpc/local"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

// start returns a node that adds and reads cannot reach over the network.
func start(t *testing.T, files vfs.FS) (*inproc.Node, *ledger.Client, *ledger.Writer) {
	c := inproc.Start(t, 0)
	n := c.Add()
	n.LocalCalls, n.Disk.FS = true, files
	n.Start()
	n.SetHook(func(_ context.Context, message any) error {
		switch message.(type) {
		case *bookiev1.AddRequest, *bookiev1.ReadRequest:
			t.Errorf("a %T came over the network", message)
		}
		return nil
	})
	client, _ := c.Ledgers(ledger.Options{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	w, err := client.Create(t.Context(), ledger.CreateOptions{})
	require.NoError(t, err)
	return n, client, w
}

func TestLedgerIsWrittenFencedAndReadAcrossARestart(t *testing.T) {
	ctx := harness.Context(t)
	n, client, w := start(t, vfs.Default)
	payloads := [][]byte{[]byte("small"), harness.RandomBytes(1, 3<<20)}
	for _, payload := range payloads {
		_, err := w.Append(ctx, payload)
		require.NoError(t, err)
	}
	r, err := client.Recover(ctx, w.ID())
	require.NoError(t, err)
	_, err = w.Append(ctx, nil)
	require.ErrorIs(t, err, ledger.ErrFenced)

	n.Stop()
	_, err = r.Read(ctx, 0, 0)
	require.ErrorIs(t, err, ledger.ErrUnavailable)
	n.Start()
	for id, payload := range payloads {
		entries, err := r.Read(ctx, int64(id), int64(id))
		require.NoError(t, err)
		require.True(t, bytes.Equal(payload, entries[0].Payload))
	}
}

func TestEncodedEntriesAreKeptUntilTheirRelease(t *testing.T) {
	ctx := harness.Context(t)
	_, client, w := start(t, vfs.Default)
	const entries, size = 4, 64 << 10
	for id := range byte(entries) {
		_, err := w.Append(ctx, harness.RandomBytes(id, size))
		require.NoError(t, err)
	}
	r, err := client.Recover(ctx, w.ID())
	require.NoError(t, err)
	kept, _, err := ledgerhook.ReadEncoded(ctx, r, 0, 0)
	require.NoError(t, err)
	for id := int64(1); id < entries; id++ {
		encoded, release, err := ledgerhook.ReadEncoded(ctx, r, id, id)
		require.NoError(t, err)
		require.True(t, bytes.HasSuffix(encoded[0], harness.RandomBytes(byte(id), size)))
		release()
	}
	require.True(t, bytes.HasSuffix(kept[0], harness.RandomBytes(0, size)))
}

func TestCallsEndWithTheirCallerOrTheirServer(t *testing.T) {
	gate := harness.NewSyncGate(vfs.Default)
	n, client, w := start(t, gate)
	service := local.To(client.ClusterID(), n.Config.Address, nil)
	stream, err := service.Add(harness.Context(t))
	require.NoError(t, err)

	reached, release := gate.Hold()
	defer release()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-reached
		cancel()
	}()
	_, err = service.Read(ctx, &bookiev1.ReadRequest{LedgerId: w.ID(), LedgerIdentity: w.Identity(), Fence: true})
	require.Equal(t, codes.Canceled, status.Code(err))
	release()

	n.Stop()
	_, err = stream.Recv()
	require.Equal(t, codes.Unavailable, status.Code(err))
	_, err = service.Read(t.Context(), &bookiev1.ReadRequest{})
	require.Equal(t, codes.Unavailable, status.Code(err))
}
