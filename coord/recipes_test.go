package coord_test

import (
	"errors"
	"fmt"
	"testing"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestGroup(t *testing.T) {
	f := start(t)
	f.loseCreates()
	var watchers []*watcher
	var holds []*coord.Hold
	for i, c := range f.clients {
		group := coord.Group(lock(c))
		hold, err := group.Join(f.ctx, []string{"..", "a/b", "c d", "é", "ü", "名"}[i], fmt.Append(nil, i))
		f.NoError(err)
		watchers, holds = append(watchers, watch(group.Watch(f.ctx))), append(holds, hold)
	}
	f.allSee(watchers, "[{.. 0} {a/b 1} {c d 2} {é 3} {ü 4} {名 5}]")
	_, err := coord.Group(lock(f.clients[2])).Join(f.ctx, "é", nil)
	f.ErrorIs(err, coord.ErrHeld)

	f.NoError(errors.Join(f.clients[5].Close(), holds[4].Release(f.ctx)))
	f.expire()
	harness.Receive(t, "the signal of loss", holds[0].Lost())
	f.allSee(watchers[:5], "[{a/b 1} {c d 2} {é 3}]")
	again, err := coord.Group(lock(f.clients[0])).Join(f.ctx, "..", []byte("back"))
	f.NoError(err)
	f.Greater(again.Token(), holds[5].Token())
	f.allSee(watchers[:5], "[{.. back} {a/b 1} {c d 2} {é 3}]")
	f.NoError(coord.Group(lock(f.observer)).Evict(f.ctx, "a/b"))
	harness.Receive(t, "the signal of an eviction", holds[1].Lost())
	f.allSee(watchers[:5], "[{.. back} {c d 2} {é 3}]")
}

func queue(c metadata.Store) coord.Queue { return coord.Queue(lock(c)) }

func TestQueue(t *testing.T) {
	f := start(t)
	f.loseCreates()
	for i, c := range f.clients {
		f.NoError(queue(c).Put(f.ctx, fmt.Append(nil, i)))
	}
	f.loseCreates()
	var claims []*coord.Claim
	for i, c := range f.clients {
		claims = append(claims, begin(f.ctx, queue(c).Claim).result(f))
		f.Equal(fmt.Sprint(i), string(claims[i].Data))
	}
	for i, end := range []func(){f.expire, func() { f.NoError(f.clients[1].Close()) }, func() { f.NoError(claims[2].Release(f.ctx)) }} {
		waiter := begin(f.ctx, queue(f.clients[5]).Claim)
		end()
		again := waiter.result(f)
		if f.Equal(fmt.Sprint(i), string(again.Data)); i != 1 {
			f.ErrorIs(claims[i].Acknowledge(f.ctx), coord.ErrLost)
		}
		claims[i] = again
	}
	lost := f.clients[5].Once(metadata.OpDelete, path, inproc.LoseReply)
	for _, claim := range claims {
		f.NoError(claim.Acknowledge(f.ctx))
	}
	f.True(lost.Load())
	f.awaitNodes(path+"/items", 0)
	f.awaitNodes(path+"/claims", 0)
}

func TestItemConsumedBeforeItsPutIsAnsweredIsNotPutAgain(t *testing.T) {
	f := start(t)
	waiter := begin(f.ctx, queue(f.clients[2]).Claim)
	fired := f.clients[1].Once(metadata.OpCreate, path+"/items/", func(apply func() error) error {
		f.NoError(errors.Join(apply(), waiter.result(f).Acknowledge(f.ctx)))
		return metadata.ErrOutcomeUnknown
	})
	f.NoError(queue(f.clients[1]).Put(f.ctx, nil))
	f.True(fired.Load())
	f.awaitNodes(path+"/items", 0)
}

func TestUnansweredChangeReportsAnUnknownOutcome(t *testing.T) {
	f := start(t)
	for i, change := range []func(*client) error{
		func(c *client) error { return queue(c).Put(f.ctx, nil) },
		func(c *client) error { return coord.Setting{Store: c, Path: path + "/items/s"}.Set(f.ctx, nil) },
	} {
		c := f.clients[i+1]
		c.Once(metadata.OpCreate, path+"/items/", func(apply func() error) error {
			defer func() { _ = c.Close() }()
			return inproc.LoseReply(apply)
		})
		f.ErrorIs(change(c), metadata.ErrOutcomeUnknown)
	}
}

func TestQueueLimits(t *testing.T) {
	f := start(t)
	q := queue(f.observer)
	f.ErrorIs(q.Put(f.ctx, make([]byte, coord.MaxDataBytes+1)), metadata.ErrTooLarge)
	f.NoError(q.Put(f.ctx, nil))
	counter := cluster.Encode(&recordsv1.CoordCounter{FormatVersion: 1, Last: coord.MaxQueueItems})
	_, err := f.observer.Commit(f.ctx, metadata.Set(path+"/items", counter, metadata.AnyVersion))
	f.NoError(err)
	f.ErrorIs(q.Put(f.ctx, nil), coord.ErrQueueFull)
	f.NoError(begin(f.ctx, q.Claim).result(f).Acknowledge(f.ctx))
	f.NoError(q.Put(f.ctx, nil))
}

func TestBarrierOutlastsSessions(t *testing.T) {
	f := start(t)
	f.NoError(coord.Barrier(lock(f.clients[5])).Wait(f.ctx))
	lost := f.clients[5].Once(metadata.OpCreate, path, inproc.LoseReply)
	f.NoError(errors.Join(coord.Barrier(lock(f.clients[5])).Raise(f.ctx), f.clients[5].Close()))
	f.True(lost.Load())
	var waiters []call[bool]
	for _, c := range f.clients[:5] {
		waiters = append(waiters, beginWait(f.ctx, coord.Barrier(lock(c)).Wait))
	}
	f.expire()
	for _, waiter := range waiters {
		f.Empty(waiter)
	}
	f.NoError(coord.Barrier(lock(f.observer)).Lower(f.ctx))
	for _, waiter := range waiters {
		waiter.result(f)
	}
}

func TestDoubleBarrier(t *testing.T) {
	f := start(t)
	f.loseCreates()
	enter := func(c *client) call[*coord.Passage] {
		return begin(f.ctx, coord.DoubleBarrier{Store: c, Path: path, Size: 5}.Enter)
	}
	expired := enter(f.clients[0])
	f.awaitNodes(path, 1)
	f.expire()
	expired.fails(f, coord.ErrLost)
	f.awaitNodes(path, 0)

	for round, clients := range [][]*client{f.clients[1:], f.clients[:5]} {
		var entries []call[*coord.Passage]
		for i, c := range clients {
			f.awaitNodes(path, i)
			for _, entry := range entries {
				f.Empty(entry)
			}
			entries = append(entries, enter(c))
		}
		last := entries[4].result(f)
		var leavers []call[bool]
		for _, entry := range entries[:4] {
			leavers = append(leavers, beginWait(f.ctx, entry.result(f).Leave))
		}
		f.awaitNodes(path, 1)
		for _, leaver := range leavers {
			f.Empty(leaver)
		}
		if round == 0 {
			f.NoError(clients[4].Close())
		} else {
			f.NoError(last.Leave(f.ctx))
		}
		for _, leaver := range leavers {
			leaver.result(f)
		}
	}
}

func TestSettingIsWatchedAcrossChangesAndSessions(t *testing.T) {
	f := start(t)
	setting := func(client int) coord.Setting { return coord.Setting(lock(f.clients[client])) }
	var watchers []*watcher
	for i := range 5 {
		watchers = append(watchers, watch(setting(i).Watch(f.ctx)))
	}
	f.allSee(watchers, "")
	f.clients[5].Once(metadata.OpCreate, path, inproc.LoseReply)
	for _, value := range []string{"a", "b"} {
		f.NoError(setting(5).Set(f.ctx, []byte(value)))
		f.allSee(watchers, value)
	}
	f.expire()
	f.clients[5].Once(metadata.OpSet, path, func(apply func() error) error {
		f.NoError(errors.Join(apply(), setting(1).Set(f.ctx, []byte("later"))))
		return metadata.ErrOutcomeUnknown
	})
	f.NoError(errors.Join(setting(5).Set(f.ctx, []byte("earlier")), f.clients[5].Close()))
	f.allSee(watchers, "later")
	f.Equal("later", string(begin(f.ctx, setting(2).Get).result(f)))
}
