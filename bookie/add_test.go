package bookie_test

import (
	"net"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/bookie"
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
