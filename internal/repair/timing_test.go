package repair

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

func TestThrottleSharesItsRateAndFollowsAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared throttle
		var perSecond atomic.Int64
		perSecond.Store(1 << 20)
		take := func(bytes int64) {
			assert.NoError(t, shared.wait(t.Context(), bytes, func() (cli.Size, error) { return cli.Size(perSecond.Load()), nil }))
		}
		began := time.Now()
		var takers sync.WaitGroup
		takers.Go(func() { take(40 << 20) })
		takers.Go(func() { take(61 << 20) })
		takers.Wait()
		require.InDelta(t, 100, time.Since(began).Seconds(), 0.1)

		time.AfterFunc(time.Second, func() { perSecond.Store(0) })
		began = time.Now()
		take(1 << 40)
		require.InDelta(t, 1, time.Since(began).Seconds(), 0.2)
	})
}

func TestRepairsThatFailWaitAndComeLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b backlog
		audit := func(found ...workItem) []uint64 {
			b.replace(found)
			return b.take().LedgerIds
		}
		failing := workItem{id: 1}
		require.Equal(t, []uint64{1, 3, 2}, audit(workItem{id: 2, copies: 2}, failing, workItem{id: 3, copies: 1}))
		require.Equal(t, []uint64{2}, audit(failing, workItem{id: 2, copies: 2, version: 1}))
		<-time.After(firstRetry)
		require.Equal(t, []uint64{4, 1}, audit(failing, workItem{id: 4, copies: 2}))
		<-time.After(firstRetry)
		require.Empty(t, audit(failing))
		b.restart(nil)
		require.Equal(t, []uint64{1}, audit(failing))
	})
}

// board is a metadata store with a single node, for the list of rollover requests. A real store has goroutines
// that would keep synctest's clock from advancing.
type board struct {
	metadata.Store
	data []byte
}

func (*board) Sync(context.Context) error { return nil }

func (b *board) Get(context.Context, string) (metadata.Node, error) {
	if b.data == nil {
		return metadata.Node{}, metadata.ErrNotFound
	}
	return metadata.Node{Data: b.data}, nil
}

func (b *board) Commit(_ context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	b.data = ops[0].Data
	return nil, nil
}

func TestHealthyLedgerIsAbandonedOnlyAfterARolloverRequestGoesUnanswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const delay = time.Minute
		member := protocol.Member{ID: "a", Incarnation: 1}
		view := View{"a": {Bookie: roster.Bookie{Bookie: &recordsv1.Bookie{Id: "a", Incarnation: 1}}, Probe: &bookiev1.ProbeResponse{}}}
		// These are more ledgers than one list of requests has room for.
		ledgers := make([]Stored, 9000)
		for i := range ledgers {
			ledgers[i].Ledger = &recordsv1.Ledger{
				Id: uint64(i + 1), State: protocol.Open, Quorum: &recordsv1.Quorum{Ensemble: 1, Write: 1, Ack: 1},
				Fragments: []*recordsv1.Fragment{protocol.NewFragment(0, 0, []protocol.Member{member})},
			}
		}
		var monitor writerMonitor
		store := &board{}
		auditAfter := func(wait time.Duration) (abandoned int) {
			<-time.After(wait)
			require.NoError(t, monitor.begin(t.Context(), store, delay))
			for _, stored := range ledgers {
				if monitor.check(stored, view) {
					abandoned++
				}
			}
			_, err := monitor.end(t.Context(), store)
			require.NoError(t, err)
			return abandoned
		}
		require.Zero(t, auditAfter(0))
		require.Empty(t, monitor.routine)
		require.Zero(t, auditAfter(time.Hour))
		store.data = nil
		require.Zero(t, auditAfter(time.Hour), "no one could see the requests")
		ledgers[0].Answered, ledgers[0].version = 1, 1
		require.Zero(t, auditAfter(delay))
		heard := auditAfter(time.Second)
		require.True(t, heard > 5000 && heard < len(ledgers)-1, heard)
		require.Equal(t, len(ledgers)-1, auditAfter(2*delay))
	})
}
