package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
)

// Not parallel, as it measures the process's heap.
func TestFrozenBookieStopsNoAppendsAndCostsNoMemory(t *testing.T) {
	const budget, entryBytes = 8 << 20, 4 << 10
	c, ctx := harness.StartCluster(t, 3), harness.Context(t)
	store, err := zookeeper.Dial(ctx, c.ZooKeeper.URL("daybook"), zookeeper.Options{})
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	client, err := ledger.NewClient(ctx, store, ledger.Options{MaxBytesInFlight: budget})
	require.NoError(t, err)
	defer client.Close()
	writer, err := client.Create(ctx, ledger.CreateOptions{})
	require.NoError(t, err)

	// What is allocated during a garbage collection survives it, so the load pauses for each measurement.
	var measuring sync.Mutex
	heap := func() int64 {
		measuring.Lock()
		defer measuring.Unlock()
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var acknowledged atomic.Int64
	payload, idle, peak := harness.RandomBytes(1, entryBytes), heap(), int64(0)
	load, stop := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		var err error
		next := func() []byte { measuring.Lock(); defer measuring.Unlock(); return payload }
		for err == nil {
			err = writer.AppendAsync(load, nil, next(), func(_ int64, err error) {
				if err == nil {
					acknowledged.Add(entryBytes)
				}
			})
		}
		ended <- err
	}()
	harness.Await(t, "the load is on", func() bool { return acknowledged.Load() > budget })
	defer freeze(c.Bookies[1].Process)()
	goal := acknowledged.Load() + 16*budget
	harness.Await(t, "appends go on", func() bool { peak = max(peak, heap()-idle); return acknowledged.Load() > goal })
	stop()
	require.ErrorIs(t, harness.Receive(t, "the load's end", ended), context.Canceled)
	require.NoError(t, writer.Close(ctx))
	t.Logf("the heap grew by %.1f MiB at most", float64(peak)/(1<<20))
	// The rest is gRPC's buffers for three connections.
	require.Less(t, peak, int64(budget+4<<20))
}

func TestAppendsToOpenLedgersGoOnWithoutZooKeeper(t *testing.T) {
	c, ctx := harness.StartCluster(t, 3, "--session-timeout", "1s"), harness.Context(t)
	var workers []*worker
	for _, connect := range []func(*testing.T, *subject, []string) tier{connectSegment, connectLog} {
		s := &subject{history: &history{began: time.Now()}, name: "s"}
		w := &worker{tier: connect(t, s, []string{c.Bookies[0].Address}), history: s.history, random: rand.New(rand.NewPCG(1, 1))}
		require.NoError(t, errors.Join(w.takeOver(ctx), w.append(ctx, []*record{s.newRecord(w.epoch, 10)})))
		workers = append(workers, w)
	}
	c.ZooKeeper.Kill()
	c.Bookies[0].AwaitOutput(t, "session ended")
	c.Bookies[2].Kill()
	for _, w := range workers {
		for range 100 { // past the rollover size
			require.NoError(t, w.write(ctx))
		}
	}
	c.ZooKeeper.Restart(t)
	for _, w := range workers {
		(&cluster{t: t}).verify(w)
	}
}

// A limit on the size of files simulates a disk that fills up despite the reserve.
func TestRealWriteErrorLosesNothing(t *testing.T) {
	server := harness.NewBookie(t, "standalone")
	limited := harness.Command(t, "bookie", server.Args...)
	server.Process = harness.Start(t, exec.CommandContext(t.Context(), "sh", append([]string{"-c", `ulimit -f 3000 && exec "$@"`, "sh"}, limited.Args...)...))
	server.AwaitOutput(t, harness.ReadyText)
	s := &subject{history: &history{began: time.Now()}, name: "s"}
	w := &worker{tier: connectSegment(t, s, []string{server.Address}), history: s.history, random: rand.New(rand.NewPCG(1, 1))}
	ctx, abandon := context.WithCancel(harness.Context(t))
	defer abandon()
	go func() { _ = server.Wait(); abandon() }()
	for err := w.takeOver(ctx); err == nil; {
		err = w.write(ctx)
	}
	require.Contains(t, server.Output(), "file too large")
	require.Positive(t, s.acknowledged.Load())
	harness.StartBookies(t, server)
	require.NotContains(t, server.Output(), "new incarnation")
	(&cluster{t: t}).verify(w)
}
