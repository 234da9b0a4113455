package tier2_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/receipts"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// loseOnce fails the next call that sends a Message, after the work is done.
func loseOnce[Message any](node *inproc.Node, meanwhile func()) {
	var fired atomic.Bool
	node.SetHook(inproc.On(func(context.Context, Message) error {
		if fired.Swap(true) {
			return nil
		}
		meanwhile()
		return status.Error(codes.Unavailable, "reply lost")
	}))
}

func TestCallsWhoseReplyIsLostTakeEffectOnce(t *testing.T) {
	f := start(t)
	loseOnce[*storagev1.CreateResponse](f.Nodes[0], func() {})
	f.create("s", tier2.CreateOptions{})
	loseOnce[*storagev1.OpenResponse](f.Nodes[2], func() {})
	handle, err := f.clients[2].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.EqualValues(2, handle.Epoch.Number)

	client := f.dial(tier2.Options{}, f.Nodes[1].Config.Address)
	loseOnce[*storagev1.WriteResponse](f.Nodes[1], func() {})
	f.NoError(client.Write(f.ctx, handle, 0, []byte("once")))

	// The duplicate is answered ahead of the ownership check.
	client = f.dial(tier2.Options{}, f.Nodes[1].Config.Address)
	loseOnce[*storagev1.WriteResponse](f.Nodes[1], func() { _, _ = f.clients[2].OpenWrite(f.ctx, "s", 9) })
	offset, err := client.Append(f.ctx, handle, []byte(" only"))
	f.NoError(err)
	f.EqualValues(4, offset)
	f.EqualValues(9, f.info(0, "s").Epoch.Number)
	f.holds(0, handle, "once only")
}

// The gateway stores a window of writes, across table checkpoints and a rollover,
// and dies without having answered any.
func TestPipelinedWritesSurviveTheGatewaysDeathOnce(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 6 << 20})
	f.Nodes[0].SetHook(inproc.Hold[*storagev1.WriteResponse](nil))
	want, writer := harness.RandomBytes(3, 50*230_000), f.clients[0].NewWriter(f.ctx, handle)
	for i := range 50 {
		_, err := writer.Write(want[i*230_000:][:230_000])
		f.NoError(err)
	}
	harness.Await(t, "all are stored", func() bool { return f.info(1, "s").Length == int64(len(want)) })
	f.Nodes[0].Stop()
	f.NoError(writer.Close())
	f.holds(1, handle, string(want))
	f.EqualValues(len(want), f.append(0, handle, "and on"))
}

func TestWriteCutShortByACrashLeavesNothing(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "whole")
	tail := f.head(handle).Tail.LedgerId
	// The bookies get the write's entries up to the cut, and their answers wait for the crash.
	const cut = 30
	crashed := make(chan struct{})
	for _, node := range f.Nodes {
		node.SetHook(func(ctx context.Context, message any) error {
			request, _ := message.(*bookiev1.AddRequest)
			for _, add := range request.GetAdds() {
				entries, _ := entry.DecodeAll(nil, slices.Concat(add.Entries...), tail)
				add.Entries = nil
				for _, e := range entries {
					if e.ID <= cut {
						add.Entries = append(add.Entries, e.Raw)
					}
				}
			}
			return inproc.Hold[*bookiev1.AddResponse](crashed)(ctx, message)
		})
	}
	ctx, abandon := context.WithCancel(f.ctx)
	outcome := make(chan error, 1)
	go func() {
		_, err := f.clients[0].Append(ctx, handle, make([]byte, 4<<20))
		outcome <- err
	}()
	for _, node := range f.Nodes[1:] {
		bookie := bookiev1.NewBookieServiceClient(node.Conn())
		harness.Await(t, "part of the write is stored", func() bool {
			response, _ := bookie.Read(f.ctx, &bookiev1.ReadRequest{LedgerId: tail, FirstEntry: cut, LastEntry: cut})
			return len(response.GetEntries()) > 0
		})
	}
	f.holds(1, handle, "whole")
	abandon()
	f.ErrorIs(harness.Receive(t, "the write", outcome), context.Canceled)
	f.Nodes[0].Stop()
	close(crashed)

	f.holds(1, handle, "whole")
	ledgers, _ := f.Ledgers(ledger.Options{})
	info, err := ledgers.Info(f.ctx, tail)
	f.NoError(err)
	f.EqualValues(cut, info.LastEntry)
	for _, node := range f.Nodes {
		node.SetHook(nil)
	}
	f.append(1, handle, " again")
	f.holds(2, handle, "whole again")
}

func TestHolderThatLosesItsTailCarriesOn(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	silence := inproc.On(func(context.Context, *gatewayv1.SegmentTailRequest) error { return errors.New("silent") })
	f.Nodes[0].SetHook(silence)
	f.holds(1, handle, "a")
	f.Nil(f.head(handle).Tail)
	f.NoError(f.clients[0].Write(f.ctx, handle, 1, []byte("b")))

	// Now another gateway takes the tail and writes, unknown to the first.
	f.append(1, handle, "c")
	f.holds(0, handle, "abc")
	f.NoError(f.clients[0].Write(f.ctx, handle, 3, []byte("d")), "what it remembers of the length is no reason to refuse")
	f.Equal(f.Nodes[1].Config.Address, f.head(handle).Tail.Holder)
	f.Nodes[1].Stop()
	f.append(0, handle, "e")
	f.holds(2, handle, "abcde")
}

func TestStaleMetadataHidesNothing(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "a")
	f.NoError(f.Nodes[0].Metadata.Lag(f.ctx, cluster.Segments.Path(old.Incarnation)))
	owner, err := f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.append(1, owner, "b")
	f.holds(0, old, "ab")

	f.NoError(f.Nodes[2].Metadata.Lag(f.ctx, "/segment-names"))
	f.create("new", tier2.CreateOptions{})
	f.Equal("new", f.info(2, "new").Name)
}

func TestEveryMetadataStepSurvivesALostReplyOrRequest(t *testing.T) {
	f := start(t)
	for name, fault := range map[string]func(func() error) error{"reply": inproc.LoseReply, "request": inproc.LoseRequest} {
		for step, reached := int64(1), true; reached; step++ {
			var commits atomic.Int64
			f.Nodes[0].Metadata.SetHook(func(_ []metadata.Op, apply func() error) error {
				if commits.Add(1) == step {
					return fault(apply)
				}
				return apply()
			})
			segment := name + strings.Repeat("+", int(step))
			f.create(segment, tier2.CreateOptions{RolloverBytes: 1}, "a", "b")
			handle, err := f.clients[0].OpenWrite(f.ctx, segment, tier2.NextEpoch)
			f.NoError(err)
			f.EqualValues(2, handle.Epoch.Number)
			f.append(0, handle, "c")
			f.holds(1, handle, "abc")
			f.EqualValues(3, f.info(1, segment).Extents)
			reached = commits.Load() >= step
		}
	}
	intents, err := cluster.Intents.List(f.ctx, f.Metadata, 0, 10)
	f.NoError(err)
	f.Empty(intents, "every ledger was linked")
}

func TestClaimThatLosesARaceTakesTheNextEpoch(t *testing.T) {
	f := start(t)
	f.create("s", tier2.CreateOptions{})
	var rival tier2.Handle
	f.Nodes[0].Metadata.Once(metadata.OpSet, string(cluster.Segments), func(apply func() error) error {
		rival, _ = f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		return inproc.LoseReply(apply)
	})
	handle, err := f.clients[0].OpenWrite(f.ctx, "s", tier2.NextEpoch)
	f.NoError(err)
	f.Equal([]int64{2, 3}, []int64{rival.Epoch.Number, handle.Epoch.Number})
}

func TestOldOwnerCannotLinkALedger(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{})
	f.Nodes[0].Metadata.Once(metadata.OpCreate, string(cluster.Ledgers), func(apply func() error) error {
		_, _ = f.clients[1].OpenWrite(f.ctx, "s", tier2.NextEpoch)
		return apply()
	})
	_, err := f.clients[0].Append(f.ctx, old, []byte("late"))
	f.failure(err, tier2.ErrNotOwner, "s")
	f.holds(1, old, "")
	intents, err := cluster.Intents.List(f.ctx, f.Metadata, 0, 10)
	f.NoError(err)
	f.Len(intents, 1, "the unlinked ledger can be collected")
}

func TestOpenAtAnEqualEpochFinishesAnInterruptedTakeover(t *testing.T) {
	f := start(t)
	old := f.create("s", tier2.CreateOptions{}, "a")
	for _, node := range f.Nodes {
		node.SetHook(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { return errors.New("unreachable") }))
	}
	_, err := f.clients[1].OpenWrite(f.ctx, "s", 2)
	f.failure(err, tier2.ErrTooFewBookies, "s")
	for _, node := range f.Nodes {
		node.SetHook(nil)
	}
	_, err = f.clients[2].OpenWrite(f.ctx, "s", 2)
	f.NoError(err)
	_, err = f.clients[0].Append(f.ctx, old, []byte("late"))
	f.failure(err, tier2.ErrNotOwner, "s")
}

func TestBookieOutages(t *testing.T) {
	f := start(t)
	f.Nodes[2].Stop()
	handle := f.create("s", tier2.CreateOptions{RolloverBytes: 2}, "ab", "cd", "e")

	f.Nodes[1].Stop()
	_, err := f.clients[0].Append(f.ctx, handle, []byte("f"))
	f.failure(err, tier2.ErrTooFewBookies, "s")
	f.ErrorIs(err, tier2.ErrOutcomeUnknown)
	_, err = f.clients[0].Create(f.ctx, "t", tier2.CreateOptions{})
	f.failure(err, tier2.ErrTooFewBookies, "t")

	f.Nodes[1].Start()
	f.holds(0, handle, "abcdef")
	_, err = f.clients[0].Info(f.ctx, "t")
	f.ErrorIs(err, tier2.ErrNotFound)
}

func TestFullClusterRefusesWritesAndServesReads(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	for _, full := range []bool{true, false} {
		for _, node := range f.Nodes {
			node.Disk.Full.Store(full)
		}
		for _, node := range f.Nodes {
			harness.Await(t, "the bookie notices", func() bool { return node.Probe().ReadOnly == full })
		}
		f.holds(1, handle, "a")
		if _, err := f.clients[0].Append(f.ctx, handle, []byte("b")); full {
			f.False(f.failure(err, tier2.ErrStorageFull, "s").MaybeApplied)
		}
	}
	f.holds(1, handle, "ab")
}

func TestOutageIsNeverNotFound(t *testing.T) {
	f := start(t)
	client := f.dial(tier2.Options{Patience: time.Millisecond}, harness.Address(t), f.Nodes[0].Config.Address)
	for _, node := range f.Nodes {
		node.Metadata.Down.Store(true)
	}
	_, err := client.Info(f.ctx, "s")
	f.Contains(f.failure(err, tier2.ErrUnavailable, "s").Detail, "metadata store unavailable")
	_, err = tier2.Dial(f.ctx, []string{harness.Address(t)}, tier2.Options{})
	f.ErrorIs(err, tier2.ErrUnavailable)
}

func TestDrainedGatewayHandsOver(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{}, "a")
	f.Nodes[0].Drain()
	f.Nil(f.head(handle).Tail)
	f.NoError(harness.Receive(t, "the write", f.appendAsync(0, handle, []byte("b"))))
	f.holds(0, handle, "ab")
}

// rawWrite sends frames as a client generated from the .proto files would.
func (f fixture) rawWrite(node int, handle tier2.Handle, frames ...*storagev1.WriteRequest) (offsets []int64, reason storagev1.Reason) {
	stream, err := storagev1.NewStorageServiceClient(f.Nodes[node].Conn()).Write(f.ctx)
	f.NoError(err)
	frames[0].Handle = &storagev1.Handle{
		Name: handle.Name, Incarnation: handle.Incarnation, Epoch: handle.Epoch.Number, EpochAutomatic: true, Mode: storagev1.Mode_MODE_WRITE,
	}
	for _, frame := range frames {
		_ = stream.Send(frame)
	}
	f.NoError(stream.CloseSend())
	for {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return offsets, storagev1.Reason_REASON_UNSPECIFIED
		} else if err != nil {
			return offsets, status.Convert(err).Details()[0].(*storagev1.ErrorDetail).Reason
		}
		offsets = append(offsets, response.Offset)
	}
}

func frame(length int64, data string) *storagev1.WriteRequest {
	return &storagev1.WriteRequest{Header: &storagev1.WriteHeader{Length: length}, Data: []byte(data)}
}

func TestMalformedWritesLeaveNothingAndHoldNoMemory(t *testing.T) {
	f := start(t)
	handle, want := f.create("s", tier2.CreateOptions{}), ""
	for node := range 2 { // the second forwards to the first
		for _, test := range []struct {
			frames []*storagev1.WriteRequest
			reason storagev1.Reason
		}{
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes+1, "")}, storagev1.Reason_REASON_TOO_LARGE},
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes, "abandoned")}, storagev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes, "cut"), frame(1, "x")}, storagev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(1, "overlong")}, storagev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(-1, "")}, storagev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{{Data: []byte("headless")}}, storagev1.Reason_REASON_INVALID_ARGUMENT},
		} {
			good := []*storagev1.WriteRequest{frame(2, ""), {Data: []byte("o")}, {Data: []byte("k")}}
			offsets, reason := f.rawWrite(node, handle, append(good, test.frames...)...)
			f.Equal(test.reason, reason)
			f.Equal([]int64{int64(len(want))}, offsets)
			want += "ok"
		}
	}
	f.holds(2, handle, want)
}

func TestForgottenWriteIsUnknownAndNewWritersGoOn(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{})
	writeOf := func(writer int) *storagev1.WriteRequest {
		write := frame(1, "x")
		write.Header.WriterId, write.Header.Sequence = []byte{byte(writer), byte(writer >> 8)}, 1
		return write
	}
	var writes []*storagev1.WriteRequest
	for writer := range receipts.MaxWriters + 1 {
		writes = append(writes, writeOf(writer))
	}
	offsets, _ := f.rawWrite(0, handle, writes...)
	f.Len(offsets, len(writes))
	f.Nodes[0].Stop()

	offsets, _ = f.rawWrite(1, handle, writeOf(1))
	f.Equal([]int64{1}, offsets)
	retry := writeOf(0)
	retry.Header.KnownLength = new(int64)
	_, reason := f.rawWrite(1, handle, retry)
	f.Equal(storagev1.Reason_REASON_OUTCOME_UNKNOWN, reason)
	f.EqualValues(len(writes), f.append(2, handle, "new"))
}

func TestGatewaysThatForwardToEachOtherMakeProgress(t *testing.T) {
	f := start(t)
	single := tier2.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}}
	handles := []tier2.Handle{f.create("first", single), f.create("second", single)}
	// Each gateway has spent over half its budget before the other hears from it.
	var forwarding sync.WaitGroup
	for holder, handle := range handles {
		f.append(holder, handle, "held")
	}
	forwarding.Add(len(handles))
	for _, node := range f.Nodes[:2] {
		arrive := sync.OnceFunc(forwarding.Done)
		node.SetHook(inproc.On(func(context.Context, *gatewayv1.SegmentTailRequest) error {
			arrive()
			forwarding.Wait()
			return nil
		}))
	}
	data := make([]byte, 41<<20)
	outcomes := make(chan storagev1.Reason, len(handles))
	for holder, handle := range handles {
		frames := []*storagev1.WriteRequest{frame(int64(len(data)), "")}
		for piece := range slices.Chunk(data, 1<<20) {
			frames = append(frames, &storagev1.WriteRequest{Data: piece})
		}
		go func() {
			_, reason := f.rawWrite(1-holder, handle, frames...)
			outcomes <- reason
		}()
	}
	for range handles {
		f.Zero(harness.Receive(t, "a write", outcomes))
	}
}
