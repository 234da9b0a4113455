package bookie_test

import (
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/test/harness"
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
