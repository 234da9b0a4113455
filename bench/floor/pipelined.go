//go:build linux

package floor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/mem"

	"github.com/daybook-storage/daybook/internal/node/bench"
)

// batchesInFlight of WriteBytes each are as much as Daybook's ledger client has in flight.
const batchesInFlight = 8

// AppendPipelined copies payloads of entryBytes into batches and checksums them. It sends each batch to all servers, and
// uses its memory again once all have stored it.
func (c *Client) AppendPipelined(ctx context.Context, run *bench.Run, payloads bench.Payloads) error {
	senders, ctx := errgroup.WithContext(ctx)
	calls, err := c.open(ctx, storeMethod)
	if err != nil {
		return err
	}
	// Each server has a sender of its own, so that none waits for another.
	queues := make([]chan []byte, len(calls))
	for i, call := range calls {
		queues[i] = make(chan []byte, batchesInFlight)
		senders.Go(func() error { return sendBatches(call, queues[i]) })
	}

	memory := slices.Collect(slices.Chunk(make([]byte, batchesInFlight*WriteBytes), WriteBytes))
	var inFlight []time.Time
	awaitOldest := func() {
		err = receiveAll(calls)
		run.Record(inFlight[0], WriteBytes)
		inFlight = inFlight[1:]
	}
	for n, next := 0, int64(0); err == nil && run.Admit(WriteBytes); n++ {
		inFlight = append(inFlight, time.Now())
		batch := memory[n%batchesInFlight][:0]
		for ; len(batch) < WriteBytes; next++ {
			batch = append(batch, payloads.Get(next)...)
		}
		checksumEntries(batch)
		for _, queue := range queues {
			queue <- batch
		}
		if len(inFlight) == batchesInFlight {
			awaitOldest()
		}
	}
	for err == nil && len(inFlight) > 0 {
		awaitOldest()
	}
	for _, queue := range queues {
		close(queue)
	}
	return cmp.Or(senders.Wait(), err)
}

func sendBatches(call stream, batches <-chan []byte) error {
	for batch := range batches {
		for frame := range slices.Chunk(batch, frameBytes) {
			if err := call.SendMsg(mem.BufferSlice{mem.SliceBuffer(frame)}); err != nil {
				return err
			}
		}
	}
	return nil
}
