//go:build linux

package floor

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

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
	var next int64
	err = keepInFlight(run, batchesInFlight, calls, func(n int64) error {
		batch := memory[n%batchesInFlight][:0]
		for ; len(batch) < WriteBytes; next++ {
			batch = append(batch, payloads.Get(next)...)
		}
		checksumEntries(batch)
		for _, queue := range queues {
			queue <- batch
		}
		return nil
	})
	for _, queue := range queues {
		close(queue)
	}
	return cmp.Or(senders.Wait(), err)
}

func sendBatches(call stream, batches <-chan []byte) error {
	for batch := range batches {
		if err := sendFrames(call, batch, nil); err != nil {
			return err
		}
	}
	return nil
}
