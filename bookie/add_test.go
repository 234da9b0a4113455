package bookie_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestAnnouncedFramesAreStoredTogether(t *testing.T) {
	f := start(t)
	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	send := func(add *bookiev1.Add, more bool) {
		f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}, More: more}))
	}
	send(f.addOf(0), true)
	send(f.addOf(1), false)
	response, err := stream.Recv()
	f.NoError(err)
	f.Equal([]bookiev1.AddResult{stored, stored}, response.Results)

	// However many frames are announced, the bytes that are held back are bounded.
	large := f.addOf(2)
	large.Entries = slices.Repeat(large.Entries, rpc.BurstBytes/4/1000)
	for range 4 {
		send(large, true)
	}
	response, err = stream.Recv()
	f.NoError(err)

	send(f.addOf(3), true)
	f.NoError(stream.CloseSend())
	for answered := len(response.Results); answered < 5; answered += len(response.Results) {
		response, err = stream.Recv()
		f.NoError(err)
	}
}

func TestBurstThatTricklesIsAnsweredAllTheSame(t *testing.T) {
	f := start(t)
	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	var answered atomic.Bool
	go func() {
		_, err := stream.Recv()
		answered.Store(err == nil)
	}()
	sent := 0
	harness.Await(t, "an answer", func() bool {
		sent++
		return answered.Load() || stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(0)}, More: true}) != nil
	})
	f.True(answered.Load())
	f.Less(sent, rpc.FrameItems)
}

func TestFenceOvertakesAFrameThatIsHeldBack(t *testing.T) {
	f := start(t)
	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(0)}, More: true}))
	response, err := f.read(true)
	f.NoError(err)
	f.Empty(response.Entries)
	f.NoError(stream.Send(&bookiev1.AddRequest{}))
	answer, err := stream.Recv()
	f.NoError(err)
	f.Equal([]bookiev1.AddResult{fenced}, answer.Results)
}

// dedicatedStream returns a stream of adds as a ledger client has it. Only on such a stream can a frame be lone.
func (f fixture) dedicatedStream() bookiev1.BookieService_AddClient {
	pool := rpc.NewPool("", auth.Credentials{})
	f.t.Cleanup(pool.Close)
	conn, err := pool.Dedicated(f.Config.Address)
	f.NoError(err)
	stream, err := bookiev1.NewBookieServiceClient(conn).Add(f.ctx)
	f.NoError(err)
	return stream
}

func (f fixture) nextResults(stream bookiev1.BookieService_AddClient) []bookiev1.AddResult {
	response, err := stream.Recv()
	f.NoError(err)
	return response.Results
}

func TestLoneAddIsCommittedByItsReceiverUntilAFence(t *testing.T) {
	f := start(t)
	gate := f.restartWithSyncGate()
	stream := f.dedicatedStream()
	var release func()
	// An add is submitted like any other if the engine happens to be busy.
	next := int64(0)
	harness.Await(t, "a commit by the goroutine that receives", func() bool {
		var reached <-chan struct{}
		reached, release = gate.Hold()
		f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(next)}}))
		next++
		harness.Receive(t, "a sync", reached)
		stacks := make([]byte, 16<<20)
		if bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*Engine).TryCommit")) {
			return true
		}
		release()
		f.Equal([]bookiev1.AddResult{stored}, f.nextResults(stream))
		return false
	})
	release()
	f.Equal([]bookiev1.AddResult{stored}, f.nextResults(stream))
	response, err := f.read(true)
	f.NoError(err)
	f.True(bytes.HasSuffix(response.Entries, encoded(next-1)))
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(next)}}))
	f.Equal([]bookiev1.AddResult{fenced}, f.nextResults(stream))
}

// A client matches results to adds by their order. A fenced writer must not get another ledger's "stored".
func TestLoneAddIsAnsweredAfterEarlierBursts(t *testing.T) {
	f := start(t)
	reached, release := f.restartWithSyncGate().HoldTable()
	defer release()
	_, err := f.read(true)
	f.NoError(err)
	received := make(chan struct{}, 3)
	f.SetHook(inproc.On(func(context.Context, *bookiev1.AddRequest) error {
		received <- struct{}{}
		return nil
	}))
	stream := f.dedicatedStream()
	send := func(adds ...*bookiev1.Add) {
		f.NoError(stream.Send(&bookiev1.AddRequest{Adds: adds}))
		harness.Receive(t, "the frame", received)
	}

	large := (&entry.Entry{Ledger: 2, LAC: -1, End: 256 << 10, Payload: make([]byte, 256<<10)}).AppendTo(nil)
	send(&bookiev1.Add{LedgerId: 2, LedgerIdentity: 1, Incarnation: f.incarnation, Entries: [][]byte{large}})
	harness.Receive(t, "the table's sync", reached)
	send(f.addOf(0))
	// A frame is received only once the one before it is submitted or answered.
	send()
	release()
	f.Equal([]bookiev1.AddResult{stored}, f.nextResults(stream))
	f.Equal([]bookiev1.AddResult{fenced}, f.nextResults(stream))
}

func TestBookieTakesAddsOnAPlainGRPCServer(t *testing.T) {
	f := start(t)
	f.Stop()
	b, err := bookie.Open(f.ctx, bookie.Config{Dir: f.Config.Dir, Address: f.Config.Address, Metadata: f.cluster.Metadata})
	f.NoError(err)
	defer func() { f.NoError(b.Close()) }()
	listener, err := new(net.ListenConfig).Listen(f.ctx, "tcp", f.Config.Address)
	f.NoError(err)
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	defer server.Stop()
	b.Register(server)
	go func() { _ = server.Serve(listener) }()
	f.Equal(stored, f.add(0))
	response, err := f.read(false)
	f.NoError(err)
	f.Equal(encoded(0), response.Entries)
}

// One stream carries all ledgers of a client, so a burst mixes adds that are stored, adds that
// are refused before or in the engine, and LAC updates, which get no result.
func TestEachAddOfABurstGetsItsOwnResult(t *testing.T) {
	f := start(t)
	_, err := f.read(true)
	f.NoError(err)
	open := &bookiev1.Add{LedgerId: 2, Incarnation: f.incarnation, Entries: [][]byte{(&entry.Entry{Ledger: 2, LAC: -1}).AppendTo(nil)}}
	addsByResult := map[bookiev1.AddResult]*bookiev1.Add{
		stored: open, fenced: f.addOf(0), wrongIncarnation: {LedgerId: 2, Incarnation: f.incarnation + 1, Entries: open.Entries},
	}
	results := []bookiev1.AddResult{stored, fenced, wrongIncarnation}

	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		var want, got []bookiev1.AddResult
		for left := 4; left > 0; left-- {
			frame := &bookiev1.AddRequest{More: left > 1}
			for range random.IntN(3) {
				result := results[random.IntN(len(results))]
				frame.Adds = append(frame.Adds, addsByResult[result])
				want = append(want, result)
			}
			for range random.IntN(3) {
				frame.LacUpdates = append(frame.LacUpdates, &bookiev1.LacUpdate{LedgerId: 1 + random.Uint64N(2), Lac: -1})
			}
			f.NoError(stream.Send(frame))
		}
		for len(got) < len(want) {
			response, err := stream.Recv()
			f.NoError(err)
			got = append(got, response.Results...)
		}
		f.Equal(want, got)
	}
}
