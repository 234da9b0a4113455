package bookie_test

import (
	"slices"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/rpc"
)

func TestAnnouncedFramesAreStoredTogether(t *testing.T) {
	f := start(t)
	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	send := func(add *bookiev1.Add, more bool) {
		f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{add}, More: more}))
	}
	expect := func(count int) {
		response, err := stream.Recv()
		f.NoError(err)
		f.Equal(slices.Repeat([]bookiev1.AddResult{stored}, count), response.Results)
	}
	send(f.addOf(0), true)
	send(f.addOf(1), false)
	expect(2)

	// However many are announced, only so much is held back.
	large := f.addOf(2)
	large.Entries = slices.Repeat(large.Entries, rpc.BurstBytes/4/1000)
	for range 4 {
		send(large, true)
	}
	expect(4)

	send(f.addOf(3), true)
	f.NoError(stream.CloseSend())
	expect(1)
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
