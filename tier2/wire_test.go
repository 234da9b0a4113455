package tier2_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	failurev1 "github.com/daybook-storage/daybook/api/proto/daybook/failure/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

// rawWrite sends frames as a client generated from the .proto files would.
func (f fixture) rawWrite(node int, handle tier2.Handle, frames ...*storagev1.WriteRequest) (offsets []int64, reason failurev1.Reason) {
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
			return offsets, failurev1.Reason_REASON_UNSPECIFIED
		} else if err != nil {
			return offsets, status.Convert(err).Details()[0].(*failurev1.ErrorDetail).Reason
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
			reason failurev1.Reason
		}{
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes+1, "")}, failurev1.Reason_REASON_TOO_LARGE},
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes, "abandoned")}, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(tier2.MaxWriteBytes, "cut"), frame(1, "x")}, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(1, "overlong")}, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{frame(-1, "")}, failurev1.Reason_REASON_INVALID_ARGUMENT},
			{[]*storagev1.WriteRequest{{Data: []byte("headless")}}, failurev1.Reason_REASON_INVALID_ARGUMENT},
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
	onBothStores(t, func(f fixture) {
		handle := f.create("s", tier2.CreateOptions{})
		writeOf := func(writer int) *storagev1.WriteRequest {
			write := frame(1, "x")
			write.Header.WriterId, write.Header.Sequence = []byte{byte(writer), byte(writer >> 8)}, 1
			write.Header.KnownLength = new(int64(writer))
			return write
		}
		var writes []*storagev1.WriteRequest
		for writer := range wire.MaxWriters + 1 {
			writes = append(writes, writeOf(writer))
		}
		offsets, _ := f.rawWrite(0, handle, writes...)
		f.Len(offsets, len(writes))
		f.Nodes[0].Stop()

		offsets, _ = f.rawWrite(1, handle, writeOf(1))
		f.Equal([]int64{1}, offsets)
		retry := writeOf(0)
		_, reason := f.rawWrite(1, handle, retry)
		f.Equal(failurev1.Reason_REASON_OUTCOME_UNKNOWN, reason)
		retry.Header.KnownLength = nil
		_, reason = f.rawWrite(1, handle, retry)
		f.Equal(failurev1.Reason_REASON_INVALID_ARGUMENT, reason)
		f.EqualValues(len(writes), f.append(2, handle, "new"))
	})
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
		node.SetHook(inproc.On(func(context.Context, *gatewayv1.TailRequest) error {
			arrive()
			forwarding.Wait()
			return nil
		}))
	}
	data := make([]byte, 41<<20)
	outcomes := make(chan failurev1.Reason, len(handles))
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

func TestOnlyLargeWritesGoOnDedicatedConnections(t *testing.T) {
	f := start(t)
	handle := f.create("s", tier2.CreateOptions{})
	var byGRPC atomic.Bool
	f.Nodes[0].SetHook(inproc.On(func(ctx context.Context, _ *storagev1.WriteRequest) error {
		_, found := grpc.Method(ctx)
		byGRPC.Store(found)
		return nil
	}))
	large := string(harness.RandomBytes(1, 3<<20))
	for _, data := range []string{"small", large, "small"} {
		f.append(0, handle, data)
		f.Equal(data != large, byGRPC.Load())
	}
	f.holds(1, handle, "small"+large+"small")
}
