package tier1_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
)

// follow yields "address:data", and at the end the error's kind.
func (f fixture) follow(client int, from int64) <-chan string {
	seen := make(chan string, 16)
	go func() {
		for record, err := range f.clients[client].Follow(f.ctx, "l", from) {
			if typed, ok := errors.AsType[*tier1.Error](err); ok {
				seen <- typed.Kind.Error()
			} else {
				seen <- fmt.Sprintf("%d:%s", record.Address, record.Data)
			}
		}
	}()
	return seen
}

func (f fixture) sees(follower <-chan string, want ...string) {
	f.t.Helper()
	for _, record := range want {
		f.Equal(record, harness.Receive(f.t, "the follower", follower))
	}
}

func TestFollowerSeesAnIdleWritersLastRecordWithoutFencing(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{})
		var fences atomic.Int64
		f.setHooks(inproc.On(func(context.Context, *bookiev1.FenceRequest) error { fences.Add(1); return nil }))
		followers := []<-chan string{f.follow(0, 0), f.follow(1, 0)}
		for _, record := range []string{"a", "b", "c"} {
			address := f.append(log, record)
			for _, follower := range followers {
				f.sees(follower, fmt.Sprint(address, ":", record))
			}
		}
		info := f.info(2)
		f.Equal([]int64{log.Epoch(), 1, 0}, []int64{info.Epoch, info.Ledgers, fences.Load()})
	})
}

func TestFollowerGoesOnThroughEveryChange(t *testing.T) {
	onBothStores(t, func(f fixture) {
		log := f.open(0, tier1.OpenOptions{RolloverBytes: 2}, "a", "b")
		follower := f.follow(2, 2)
		f.append(log, "c")
		f.sees(follower, "2:b", "3:c")
		log = f.open(1, tier1.OpenOptions{}, "d")
		f.sees(follower, "4:d")
		f.NoError(log.Truncate(f.ctx, 4))
		f.Nodes[2].Stop()
		f.append(log, "e")
		f.sees(follower, "5:e")
		f.sees(f.follow(1, 4), "truncated")
		f.NoError(f.clients[0].Delete(f.ctx, "l"))
		f.open(1, tier1.OpenOptions{}, "another log")
		f.sees(follower, "not found")
	})
}

func TestFollowersShareOneReadOfEachRecord(t *testing.T) {
	f := start(t)
	log := f.open(0, tier1.OpenOptions{}, "a")
	var followers []<-chan string
	for range 100 {
		followers = append(followers, f.follow(1, 0))
	}
	for _, follower := range followers {
		f.sees(follower, "1:a")
	}

	var reads atomic.Int64
	f.setHooks(inproc.On(func(context.Context, *bookiev1.ReadRequest) error { reads.Add(1); return nil }))
	f.append(log, "b")
	for _, follower := range followers {
		f.sees(follower, "2:b")
	}
	f.Contains([]int64{1, 2, 3}, reads.Load(), "one read, which may be hedged")
}

// The client's window holds 2 MiB, so the gateway drops the rest of a batch for each paused reader.
func TestPausedReadersHoldUpNoOtherAndMissNoRecord(t *testing.T) {
	f := start(t)
	var want []string
	for i := range 40 {
		want = append(want, string(harness.RandomBytes(byte(i), 100<<10+i)))
	}
	f.open(0, tier1.OpenOptions{}, want...)

	var paused []func() (tier1.Record, error, bool)
	for range 40 {
		next, stop := iter.Pull2(f.clients[1].Read(f.ctx, "l", 0))
		defer stop()
		_, err, _ := next()
		f.NoError(err)
		paused = append(paused, next)
	}
	f.holds(1, 1, want...)
	for _, next := range paused {
		for i, data := range want[1:] {
			record, err, _ := next()
			f.NoError(err)
			f.True(record.Address == int64(i+2) && string(record.Data) == data)
		}
	}
}
