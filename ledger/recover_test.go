package ledger_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestRacingRecoverersAgreeAndKeepEveryConfirmedEntry(t *testing.T) {
	f := start(t, 5, ledger.Options{})
	for _, quorum := range []string{"3/3/2", "3/2/2", "5/3/2", "4/4/1"} {
		writer := f.create(quorum)
		var confirmed atomic.Int64
		var group sync.WaitGroup
		group.Go(func() {
			var err error
			for id := int64(0); err == nil; id++ {
				outcome := make(chan error, 1)
				err = writer.AppendAsync(f.ctx, nil, payload(id), func(id int64, err error) {
					if outcome <- err; err == nil {
						confirmed.Store(id)
					}
				})
				if err == nil && id%50 == 0 {
					err = <-outcome
				}
			}
			assert.ErrorIs(t, err, ledger.ErrFenced)
		})
		harness.Await(t, "entries are confirmed", func() bool { return confirmed.Load() > 100 })
		ends := make([]int64, 3)
		for i := range ends {
			recoverer, _ := f.Ledgers(ledger.Options{})
			group.Go(func() {
				if reader, err := recoverer.Recover(f.ctx, writer.ID()); assert.NoError(t, err) {
					ends[i] = reader.LastConfirmed()
				}
			})
		}
		group.Wait()
		f.ErrorIs(writer.Close(f.ctx), ledger.ErrFenced)
		f.Equal([]int64{ends[0], ends[0], ends[0]}, ends)
		f.GreaterOrEqual(ends[0], confirmed.Load())
		f.readsThrough(f.open(writer), ends[0])
	}
}

// The fence to c is lost, and recovery ends the ledger on what b and c deny. If
// c's read did not fence it, a and c could then acknowledge past the end.
func TestRecoveryReadsFenceABookieThatMissedTheFence(t *testing.T) {
	f := start(t, 3, patient)
	writer := f.create("3/3/2")
	nodes := f.ensemble(writer)
	nodes[0].SetHook(inproc.Hold[*bookiev1.ReadRequest](nil))
	nodes[2].SetHook(inproc.Hold[*bookiev1.FenceRequest](nil))
	f.readsThrough(f.recover(writer), -1)

	nodes[0].SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	nodes[1].SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	answer := make(chan bookiev1.AddResult, 1)
	nodes[2].SetHook(inproc.On(func(_ context.Context, response *bookiev1.AddResponse) error {
		answer <- response.Results[0]
		return nil
	}))
	f.appendAsync(writer, 0, 0)
	f.Equal(bookiev1.AddResult_ADD_RESULT_FENCED, harness.Receive(t, "the answer", answer))
}

func TestRecoveryDoesNotWaitForASilentBookie(t *testing.T) {
	f := start(t, 3, patient)
	writer := f.create("3/3/2")
	f.write(writer, 0, 99)
	f.ensemble(writer)[0].SetHook(inproc.Hold[any](nil))
	f.readsThrough(f.recover(writer), 99)
}

func TestFailedAddMayStillBeRecovered(t *testing.T) {
	f := start(t, 3, patient)
	writer := f.create("3/3/3")
	var stored atomic.Int64
	for _, node := range f.Nodes {
		node.SetHook(inproc.On(func(ctx context.Context, response *bookiev1.AddResponse) error {
			if stored.Add(1) > 3 {
				return nil
			}
			return inproc.Hold[any](nil)(ctx, response)
		}))
	}
	outcome := f.appendAsync(writer, 0, 0)
	harness.Await(t, "the entry is stored", func() bool { return stored.Load() == 3 })
	f.client.Close()
	f.Error(harness.Receive(t, "the append", outcome))
	f.readsThrough(f.recover(writer), 0)
}

// An acknowledged entry is on a and b. With a down and b wiped, only c can deny it.
func TestWipedBookieCannotEndALedger(t *testing.T) {
	f := start(t, 3, patient)
	writer := f.create("3/3/2")
	nodes := f.ensemble(writer)
	nodes[2].SetHook(inproc.Hold[*bookiev1.AddRequest](nil))
	f.write(writer, 0, 0)
	f.client.Close()
	nodes[2].Stop()
	nodes[2].SetHook(nil)
	nodes[2].Start()
	nodes[1].Wipe()
	nodes[0].SetHook(inproc.On(func(context.Context, *bookiev1.ReadRequest) error { return errors.New("disk error") }))
	_, err := f.other.Recover(f.ctx, writer.ID())
	f.ErrorIs(err, ledger.ErrTooFewBookies)
	f.Equal(ledger.InRecovery, f.info(writer).State)

	nodes[0].SetHook(nil)
	f.readsThrough(f.recover(writer), 0)
}

func TestRecoveryReplacesABookieToReachTheAckQuorum(t *testing.T) {
	f := start(t, 3, ledger.Options{})
	writer := f.create("2/2/2")
	nodes := f.ensemble(writer)
	for _, node := range nodes {
		node.SetHook(dropLACUpdates)
	}
	f.write(writer, 0, 9)
	nodes[0].Stop()
	f.readsThrough(f.recover(writer), 9)
	f.NotSame(nodes[0], f.ensemble(writer)[0])
}

func TestBookieAtAnothersAddressIsNotTakenForIt(t *testing.T) {
	t.Parallel()
	c, ctx := inproc.Start(t, 2), harness.Context(t)
	owner, _ := c.Ledgers(ledger.Options{})
	recoverer, _ := c.Ledgers(ledger.Options{})
	writer, err := owner.Create(ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	require.NoError(t, err)
	_, err = recoverer.Open(ctx, writer.ID())
	require.NoError(t, err)
	a, b := c.Nodes[0], c.Nodes[1]
	a.Stop()
	b.Stop()
	a.Config.Address, b.Config.Address = b.Config.Address, a.Config.Address
	a.Start()
	b.Start()

	harness.Await(t, "the other client finds the bookie", func() bool { return recoverer.Fence(ctx, writer.ID()) == nil })
	_, err = writer.Append(ctx, []byte("late"))
	require.ErrorIs(t, err, ledger.ErrFenced)
	stream, err := bookiev1.NewBookieServiceClient(a.Conn()).Add(rpc.ForBookie(ctx, "another"))
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Equal(t, codes.Unavailable, status.Code(err))
	trim := &bookiev1.TrimRequest{LedgerId: writer.ID(), LedgerIdentity: writer.Identity()}
	_, err = bookiev1.NewBookieServiceClient(a.Conn()).Trim(rpc.ForBookie(ctx, "another"), trim)
	require.Equal(t, codes.Unavailable, status.Code(err))
	harness.Await(t, "the recoverer recovers it", func() bool { _, err := recoverer.Recover(ctx, writer.ID()); return err == nil })
}
